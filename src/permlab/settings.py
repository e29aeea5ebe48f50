"""The packaged YAML files, and the values that they allow. An option's limits are under `_limits_` in its YAML."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from permlab.errors import SettingError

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


@dataclass(frozen=True, kw_only=True)
class Limit:
    """A value is allowed if it is in the range `whole` or `number`, or is among `one_of`."""

    whole: Sequence[int] | None = None
    number: Sequence[float] | None = None
    one_of: Sequence[Any] = ()
    file: bool = False  # the value is the path of a file, or a list of such
    count: Sequence[int] | None = None  # the setting is a list of such values: the fewest and the most
    divides: str | None = None  # these two name another setting of the same option
    at_most: str | None = None
    affects_training: bool = True  # if not, runs that differ only in this setting share their weights

    def check(self, name: str, value: Any, others: Mapping[str, Any] | None = None) -> None:
        """Refuse `value`, unless it is allowed. `others` are the option's settings."""
        if self.file and value not in self.one_of:
            for path in value if isinstance(value, list) and value else [value]:
                if not Path(str(path)).is_file():
                    raise SettingError(f"{name}={path} is not a file: check the path.")
        elif not self.allows(value):
            raise SettingError(f"{name}={'null' if value is None else repr(value)} is not allowed: use {self}.")
        key = self.divides or self.at_most
        bound, other = (others or {}).get(key or ""), f"{name.rpartition('.')[0]}.{key}"
        if value is None or not isinstance(bound, int):
            return
        if self.divides and (value < 1 or bound % value):
            divisors = ", ".join(str(each) for each in range(1, min(bound, 64) + 1) if bound % each == 0)
            raise SettingError(f"{name}={value} does not divide {other}={bound}: use one of {divisors}.")
        if self.at_most and value > bound:
            raise SettingError(f"{name}={value} is above {other}={bound}: lower it or raise {other}.")

    def allows(self, value: Any) -> bool:
        if self.count is None:
            return self._allows_one(value)
        fewest, most = self.count
        return isinstance(value, list | tuple) and fewest <= len(value) <= most and all(map(self._allows_one, value))

    def _allows_one(self, value: Any) -> bool:
        if type(value).__module__ == "numpy" and not value.ndim:
            value = value.item()
        if any(type(value) is type(option) and value == option for option in self.one_of):
            return True
        span, kinds = (self.whole, (int,)) if self.whole else (self.number, (int, float))
        return span is not None and type(value) in kinds and span[0] <= value <= span[1]

    def __str__(self) -> str:
        ways = ["a whole number from {:,} to {:,}".format(*self.whole)] if self.whole else []
        ways += ["a number from {:g} to {:g}".format(*self.number)] if self.number else []
        options = dict.fromkeys("null" if option is None else str(option).lower() for option in self.one_of)
        ways += [f"one of {', '.join(options)}"] if len(options) > 1 else options
        if self.count is None:
            return ", or ".join(ways)
        fewest, most = self.count
        size = most if fewest == most else f"up to {most}"
        return f"a list in square brackets of {size} values, each {', or '.join(ways)}"


@functools.cache
def _stated_by(option: str) -> dict[str, Any]:
    stated = read_packaged(PACKAGED / f"{option}.yaml")
    return dict(stated.get(option.partition("/")[0], stated)["_limits_"])


def check_limits(option: str, **settings: Any) -> None:
    """For a class that is built from Python: hold its arguments to the limits of a packaged YAML, such as pe/rope."""
    limits, group = _stated_by(option), option.partition("/")[0]
    for name in filter(limits.__contains__, settings):
        Limit(**limits[name]).check(f"{group}.{name}", settings[name], settings)


MARGINS = Limit(number=(1e-12, 1e12), one_of=[None])  # of `margin=`, for a sweep and for `ask`
