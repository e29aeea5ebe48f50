"""Does order matter to my task, and can my model see it?"""

from typing import TYPE_CHECKING

from permlab.errors import PermlabError, SettingError, TooLongError
from permlab.lazy import lazy_names
from permlab.spec import Batch, Spec

if TYPE_CHECKING:
    from permlab import data, nn, reorder, testing, training, verdict
    from permlab.adapters.adapter import Adapter
    from permlab.adapters.parts import Elements
    from permlab.report.results import Results, read_results
    from permlab.shuffle.outcome import ShuffleTest
    from permlab.shuffle.shuffling import shuffle_test
    from permlab.sweep.evaluating import evaluate
    from permlab.sweep.running import train
    from permlab.symmetry.audit_report import AuditReport
    from permlab.symmetry.auditing import audit
    from permlab.symmetry.groups import Group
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
        "adapters.adapter": ["Adapter"],
        "adapters.parts": ["Elements"],
        "training.loading": ["load"],
        "shuffle.outcome": ["ShuffleTest"],
        "shuffle.shuffling": ["shuffle_test"],
        "report.results": ["Results", "read_results"],
        "sweep.evaluating": ["evaluate"],
        "sweep.running": ["train"],
        "symmetry.auditing": ["audit"],
        "symmetry.audit_report": ["AuditReport"],
        "symmetry.groups": ["Group"],
        "verdict.answer": ["Answer"],
        "verdict.asking": ["order_matters"],
    },
)


def __dir__() -> list[str]:
    return __all__
