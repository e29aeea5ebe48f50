"""Where things are: the packaged config, and a path that a user typed."""

import functools
import os
from pathlib import Path
from typing import Any

_BESIDE_PACKAGE = Path(__file__).parent / "conf"  # in a wheel; a checkout has it at its top
PACKAGED = _BESIDE_PACKAGE if _BESIDE_PACKAGE.is_dir() else Path(__file__).parents[2] / "conf"


@functools.cache
def packaged_options(group: str) -> list[dict[str, Any]]:
    """The contents of a config group's packaged YAMLs."""
    return [read_packaged(file) for file in (PACKAGED / group).glob("*.yaml")]


def read_packaged(file: Path) -> dict[str, Any]:
    import yaml  # which `permlab --help` does without

    return yaml.load(file.read_bytes(), yaml.CSafeLoader) or {}


def user_path(path: str | os.PathLike[str]) -> Path:
    """The path with a leading ~ expanded. `Path.expanduser` would raise for a name that only starts with one."""
    return Path(os.path.expanduser(path))
