"""Which of the classes and functions that a stored config names may be imported.

A run's folder may come from anyone, and a `_target_` can name any code.
"""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from permlab.errors import SettingError
from permlab.packaged import PACKAGED
from permlab.runs.plan import GROUPS, Plan, leaves
from permlab.runs.plugins import code_folders


class UntrustedRunError(SettingError):
    """A stored config names code that the user has not allowed."""


@dataclass(frozen=True)
class Trust:
    """What the user said of a stored run's code, by `config_dir` and `trust`."""

    config_dir: Path | None = None
    trust_flag: bool = False

    @property
    def allows_any_code(self) -> bool:
        return self.trust_flag or self.config_dir is not None

    def code_paths(self, plan: Plan) -> list[str]:
        """The folders to import from. Without trust there are none, since a file there could replace a library."""
        return code_folders(self.config_dir, plan.code_paths) if self.allows_any_code else []

    def check(self, folder: Path, targets: Iterable[str]) -> None:
        """Raise UntrustedRunError unless all `targets` of the run in `folder` may be built."""
        foreign = [] if self.allows_any_code else sorted(set(targets) - _own_targets())
        if foreign:
            raise UntrustedRunError(
                f"The run in {folder} would import {', '.join(foreign)}, which is not part of permlab. If you trust "
                "that code, add --trust (in Python, trust=True), or name its folder with --config-dir (config_dir=)."
            )


def targets_in(config: dict[str, Any], *sections: str) -> set[str]:
    """The `_target_` entries of some sections of a config, at any depth."""
    entries = leaves({name: config.get(name) for name in sections})
    return {str(value) for name, value in entries if "_target_" in name.split(".")}


@functools.cache
def _own_targets() -> set[str]:
    """The public models, parts and tasks, and what the packaged options name."""
    from permlab import data, nn

    targets = {f"{module.__name__}.{name}" for module in (data, nn) for name in module.__all__}
    for group in GROUPS:
        for file in (PACKAGED / group).glob("*.yaml"):
            targets |= targets_in({group: yaml.safe_load(file.read_text(encoding="utf-8"))}, group)
    return targets
