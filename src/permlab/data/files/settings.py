"""The settings that say how to read a file, or data in memory."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from permlab.data.files.read_options import ReadOptions
from permlab.data.lines import FileError
from permlab.settings import Limit, check_limits

DEFAULT_SHARES = (0.7, 0.15, 0.15)  # of training, validation and test
Column = int | str
ColumnSetting = Column | list[Column] | None
_DEFAULT_PREFIX_LENGTH = 32


@dataclass(kw_only=True, eq=False)
class FileSettings:
    """The `task.*` settings of `task=file`, other than the paths. conf/task/file.yaml describes each one."""

    label: Column | None = None
    input: ColumnSetting = None
    static: ColumnSetting = None
    pair: list[Column] | None = None
    group: ColumnSetting = None
    per_step: int = 1
    tokens: str = "auto"
    numbers: ColumnSetting = None
    categories: ColumnSetting = None
    split: Sequence[float] | Column = DEFAULT_SHARES
    regression: bool | str = "auto"
    label_pattern: str | None = None
    exact_labels: bool = False
    positive: str | int | bool | None = None
    header: bool | str = "auto"
    encoding: str = "auto"
    delimiter: str = "auto"
    decimal: str = "auto"
    sheet: Column | None = None
    sequence: ColumnSetting = None
    time: ColumnSetting = None
    time_format: str | None = None
    next: bool = False
    recent: int | None = None
    window: int | None = None
    horizon: int = 1
    holdout: str | None = None
    ties: str = "auto"
    dates: str = "auto"
    missing: str = "refuse"
    channels: str = "auto"

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.generic):  # such as np.int64(14)
                setattr(self, name, value.item())
        check_limits("task/file", **self.as_dict())

        are_shares = Limit(number=(0, 1e6), count=(2, 3)).allows(self.split) and all(self.shares[:2])
        if self.split_column is None and not are_shares:
            raise FileError(
                f"task.split={self.split} is not allowed: use shares for training, validation and test, such as "
                "[0.7,0.15,0.15], or a column that names each row's split."
            )
        pattern = str(self.time_format)
        if self.time_format is not None and ("%" not in pattern or ("%p" in pattern and "%I" not in pattern)):
            raise FileError(
                f"task.time_format={pattern} is not allowed: give a strptime pattern such as %d.%m.%Y. With %p for AM "
                "and PM, the hour must be %I."
            )
        try:
            if self.label_pattern is not None and not re.compile(self.label_pattern).groups:
                raise re.error("it has no group in round brackets")
        except (re.error, TypeError) as error:
            raise FileError(f"task.label_pattern={self.label_pattern} cannot be used: {error}.") from error

    def as_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(FileSettings)}

    def check_conflicts(self, is_long: bool, has_times: bool) -> None:
        """Refuse settings that contradict each other.

        Args:
            is_long: Whether each line is one element, as in an event log or a series.
            has_times: Whether a column gives each line's time. A file may imply either fact, so they are arguments.
        """
        needs_times = self.dates != "auto" or self.time_format or (self.ties == "file" and not is_long)
        splits_lines = self.per_step > 1 or self.channels != "auto" or self.tokens in ("words", "chars")
        by_last_event = self.holdout == "last_event"
        if has_times and not is_long:
            problem = "task.time needs task.sequence, which names the sequence of each line, or task.window."
        elif needs_times and not has_times:
            problem = "task.dates, task.time_format and task.ties need task.time."
        elif self.time_format and self.dates != "auto":
            problem = "task.time_format already gives the order of day and month, so drop task.dates."
        elif self.pair and (is_long or self.next):
            problem = "task.pair cannot be combined with task.sequence, task.window or task.next."
        elif self.next and self.label is not None and not is_long:
            problem = "With task.next, the label is the row's next element, so drop task.label."
        elif self.window and (self.next or self.recent):
            problem = "task.window cannot be combined with task.next or task.recent."
        elif self.pair and self.regression is True:
            problem = "task.pair gives two classes, so drop task.regression."
        elif self.horizon != 1 and not self.window:
            problem = "task.horizon needs task.window."
        elif by_last_event and (not self.makes_windows_or_prefixes or self.horizon != 1):
            problem = "task.holdout=last_event needs task.next or task.window, with task.horizon=1."
        elif by_last_event and self.shares != DEFAULT_SHARES:
            problem = "task.holdout=last_event tests on one event of each sequence, so drop the shares of task.split."
        elif is_long and splits_lines:
            problem = (
                "With task.sequence or task.window, each line is one element, and task.input names its values. So "
                "drop task.per_step, task.channels, and task.tokens=words or chars."
            )
        else:
            return
        raise FileError(problem)

    @property
    def makes_windows_or_prefixes(self) -> bool:
        """Whether each sequence is cut into many examples, as prefixes or as windows."""
        return self.next or self.window is not None

    @property
    def split_column(self) -> Column | None:
        """The column that names each row's split, if task.split gives one."""
        return self.split if isinstance(self.split, Column) else None

    @property
    def shares(self) -> tuple[float, ...]:
        """The shares of the rows for training, validation and test."""
        return DEFAULT_SHARES if isinstance(self.split, Column) else (*self.split, 0.0)[:3]

    @property
    def max_elements(self) -> int | None:
        """How many of an example's last elements are kept, or None if all are."""
        return self.window or self.recent or (_DEFAULT_PREFIX_LENGTH if self.next else None)

    @property
    def read_options(self) -> ReadOptions:
        """The settings that the reader of a format needs."""
        roles = (self.label, self.input, self.static, self.pair, self.group, self.split, self.sequence, self.time)
        columns = (column for role in roles for column in (role if isinstance(role, list | tuple) else [role]))
        # Indices, ranges of indices and shares are not names.
        names = tuple(column for column in columns if isinstance(column, str) and column.strip("-:0123456789"))
        return ReadOptions(self.header, str(self.encoding), str(self.delimiter), self.sheet, names)
