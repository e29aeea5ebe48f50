"""Tasks, and what a task of your own builds on."""

from permlab.data.files.task import FileTask
from permlab.data.order_tasks import Direction, Sorted, SortedHard
from permlab.data.set_tasks import MaxValue, Parity, SumThreshold
from permlab.data.shapes import Shapes
from permlab.data.synthetic import SyntheticTask, TokenTask
from permlab.data.task import DataSettings, Splits, Task

__all__ = [
    "DataSettings",
    "Direction",
    "FileTask",
    "MaxValue",
    "Parity",
    "Shapes",
    "Sorted",
    "SortedHard",
    "Splits",
    "SumThreshold",
    "SyntheticTask",
    "Task",
    "TokenTask",
]
