"""Does order matter to my task, and can my model see it?"""

from typing import TYPE_CHECKING

from permlab.errors import PermlabError, SettingError, TooLongError
from permlab.lazy import lazy_names
from permlab.spec import Batch, Spec

if TYPE_CHECKING:
    from permlab import data, nn, reorder, testing, training, verdict
    from permlab.report.results import Results, read_results
    from permlab.sweep.evaluating import evaluate
    from permlab.sweep.running import train
    from permlab.symmetry.adapters import Adapter
    from permlab.symmetry.audit.auditing import audit
    from permlab.symmetry.audit.report import AuditReport
    from permlab.symmetry.groups import Group
    from permlab.symmetry.inputs.elements import Elements
    from permlab.symmetry.shuffle.result import ShuffleTest
    from permlab.symmetry.shuffle.shuffling import shuffle_test
    from permlab.training.loading import load
    from permlab.verdict.answer import Answer
    from permlab.verdict.asking import order_matters

__version__ = "2.0.0.dev0"
__all__ = [
    "Adapter",
    "Answer",
    "AuditReport",
    "Batch",
    "Elements",
    "Group",
    "PermlabError",
    "Results",
    "SettingError",
    "ShuffleTest",
    "Spec",
    "TooLongError",
    "audit",
    "data",
    "evaluate",
    "load",
    "nn",
    "order_matters",
    "read_results",
    "reorder",
    "shuffle_test",
    "testing",
    "train",
    "training",
    "verdict",
]
__getattr__ = lazy_names(
    __name__,
    {
        "": ["data", "nn", "reorder", "testing", "training", "verdict"],
        "symmetry.adapters": ["Adapter"],
        "symmetry.inputs.elements": ["Elements"],
        "training.loading": ["load"],
        "symmetry.shuffle.result": ["ShuffleTest"],
        "symmetry.shuffle.shuffling": ["shuffle_test"],
        "report.results": ["Results", "read_results"],
        "sweep.evaluating": ["evaluate"],
        "sweep.running": ["train"],
        "symmetry.audit.auditing": ["audit"],
        "symmetry.audit.report": ["AuditReport"],
        "symmetry.groups": ["Group"],
        "verdict.answer": ["Answer"],
        "verdict.asking": ["order_matters"],
    },
)


def __dir__() -> list[str]:
    return __all__
