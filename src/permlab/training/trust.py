"""Deciding which code a stored run's config may import.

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
from permlab.runs.plugins import code_folders, importing_anew, importing_from
from permlab.settings import packaged_options


class UntrustedRunError(SettingError):
    """A stored config names code that the user has not allowed."""


@dataclass(frozen=True)
class Trust:
    """The user's permission to import a stored run's plug-ins.

    Attributes:
        config_dir: The folder given by `config_dir=` or `--config-dir`, which is searched first.
        trust_flag: Whether `trust=True` or `--trust` was given.
    """

    config_dir: Path | None = None
    trust_flag: bool = False

    @property
    def allows_any_code(self) -> bool:
        return self.trust_flag or self.config_dir is not None

    @contextmanager
    def importing(self, run: StoredRun) -> Iterator[list[str]]:
        """Make the run's plug-ins importable as they were in training, and yield the folders that are searched.

        If the plug-ins have changed or are gone, the run's own copies are used. Without trust no folder is searched,
        since a file there could shadow a library.
        """
        folders = code_folders(self.config_dir, run.plan.code_paths) if self.allows_any_code else []
        shadowed_files: list[str] = []
        if folders and run.copied_code_folders and not _has_same_code(run, folders):
            folders = [*run.copied_code_folders, *folders]
            shadowed_files = list(run.plan.fingerprint.plugins)
        with importing_anew(shadowed_files, since=0), importing_from(folders):
            yield folders

    def check(self, folder: Path, targets: Iterable[str]) -> None:
        """Raise UntrustedRunError unless all `targets` of the run in `folder` may be built."""
        if self.allows_any_code:
            return
        foreign = sorted(set(targets) - _packaged_targets())
        if foreign:
            raise UntrustedRunError(
                f"The run in {folder} would import {', '.join(foreign)}, which is not part of permlab. If you trust "
                "that code, add --trust (in Python, trust=True), or name its folder with --config-dir (config_dir=)."
            )


def _has_same_code(run: StoredRun, folders: list[str]) -> bool:
    """Return True if importing from `folders` gives the plug-ins that the run was trained with."""
    config = run.plan.config
    found = Fingerprinter(folders).plugins(targets_in(config, *config))
    return set(run.plan.fingerprint.plugins.values()) <= set(found.values())


def targets_in(config: dict[str, Any], *sections: str) -> set[str]:
    """Return the `_target_` entries of some sections of a config, at any depth."""
    entries = leaves({name: config.get(name) for name in sections})
    return {str(value) for name, value in entries if "_target_" in name.split(".")}


@functools.cache
def _packaged_targets() -> set[str]:
    """Return the targets that need no trust: public models, parts and tasks, and those of the packaged options."""
    from permlab import data, nn  # not at the top, since every command imports this module

    targets = {f"{module.__name__}.{name}" for module in (data, nn) for name in module.__all__}
    return targets | targets_in({group: packaged_options(group) for group in GROUPS}, *GROUPS)
