"""Which of the classes and functions that a stored config names may be imported.

A run's folder may come from anyone, and a `_target_` can name any code.
"""

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from permlab.errors import SettingError
from permlab.runs.fingerprint import Fingerprinter
from permlab.runs.folder import StoredRun
from permlab.runs.plan import GROUPS, leaves
from permlab.runs.plugins import as_on_disk, code_folders, importing_from
from permlab.settings import packaged_options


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

    @contextmanager
    def importing(self, run: StoredRun) -> Iterator[list[str]]:
        """Within it, the run's plug-ins are imported as they were in training. It gives the folders that are searched.

        Without trust there are none, since a file there could take the place of a library.
        """
        folders = code_folders(self.config_dir, run.plan.code_paths) if self.allows_any_code else []
        replaced: list[str] = []
        if folders and run.copied_code_folders and not _has_same_code(run, folders):
            folders = [*run.copied_code_folders, *folders]
            replaced = list(run.plan.fingerprint.plugins)
        with as_on_disk(replaced, since=0), importing_from(folders):
            yield folders

    def check(self, folder: Path, targets: Iterable[str]) -> None:
        """Raise UntrustedRunError unless all `targets` of the run in `folder` may be built."""
        foreign = [] if self.allows_any_code else sorted(set(targets) - _own_targets())
        if foreign:
            raise UntrustedRunError(
                f"The run in {folder} would import {', '.join(foreign)}, which is not part of permlab. If you trust "
                "that code, add --trust (in Python, trust=True), or name its folder with --config-dir (config_dir=)."
            )


def _has_same_code(run: StoredRun, folders: list[str]) -> bool:
    found = Fingerprinter(folders).plugins(targets_in(run.plan.config, *run.plan.config))
    return set(run.plan.fingerprint.plugins.values()) <= set(found.values())


def targets_in(config: dict[str, Any], *sections: str) -> set[str]:
    """The `_target_` entries of some sections of a config, at any depth."""
    entries = leaves({name: config.get(name) for name in sections})
    return {str(value) for name, value in entries if "_target_" in name.split(".")}


@functools.cache
def _own_targets() -> set[str]:
    """The public models, parts and tasks, and what the packaged options name."""
    from permlab import data, nn

    targets = {f"{module.__name__}.{name}" for module in (data, nn) for name in module.__all__}
    return targets | targets_in({group: packaged_options(group) for group in GROUPS}, *GROUPS)
