"""Does order matter to my task, and can my model see it?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from permlab.errors import PermlabError, SettingError, TooLongError
from permlab.spec import Batch, Spec

if TYPE_CHECKING:
    from permlab import data, nn, testing
    from permlab.job.loading import load
    from permlab.symmetry.auditing import audit
    from permlab.symmetry.findings import AuditReport
    from permlab.symmetry.groups import Group

__version__ = "1.0.0"
__all__ = [
    "AuditReport",
    "Batch",
    "Group",
    "PermlabError",
    "SettingError",
    "Spec",
    "TooLongError",
    "audit",
    "data",
    "load",
    "nn",
    "testing",
]

# These need torch, which takes seconds to import, so they are loaded on first use.
_HOMES = {
    "AuditReport": "symmetry.findings",
    "Group": "symmetry.groups",
    "audit": "symmetry.auditing",
    "load": "job.loading",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"permlab.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"permlab.{name}")
    raise AttributeError(f"module 'permlab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
