"""The packaged YAML files, and the limits on settings that each states under `_limits_`."""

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
    """Return the contents of each packaged YAML of a config group."""
    return [read_packaged(file) for file in (PACKAGED / group).glob("*.yaml")]


def read_packaged(file: Path) -> dict[str, Any]:
    import yaml  # here, so that `permlab --help` need not load it

    return yaml.load(file.read_bytes(), yaml.CSafeLoader) or {}


def user_path(path: str | os.PathLike[str]) -> Path:
    """Expand a leading ~. `Path.expanduser` would raise for a file whose name merely starts with one."""
    return Path(os.path.expanduser(path))


@dataclass(frozen=True, kw_only=True)
class Limit:
    """The values that a setting may have: any in the range `whole` or `number`, or among `one_of`.

    Attributes:
        whole: The least and the greatest integer.
        number: The least and the greatest real number.
        one_of: Further values that are allowed.
        file: Whether the value is the path of a file, or a list of such paths.
        count: If the setting is a list of values: its least and its greatest length.
        divides: Another setting of the same option, which the value must divide.
        at_most: Another setting of the same option, which the value must not exceed.
        affects_training: If false, runs that differ only in this setting share their weights.
    """

    whole: Sequence[int] | None = None
    number: Sequence[float] | None = None
    one_of: Sequence[Any] = ()
    file: bool = False
    count: Sequence[int] | None = None
    divides: str | None = None
    at_most: str | None = None
    affects_training: bool = True

    def check(self, name: str, value: Any, others: Mapping[str, Any] | None = None) -> None:
        """Raise SettingError unless `value` is allowed. `others` holds the same option's other settings."""
        if self.file and value not in self.one_of:
            for path in value if isinstance(value, list) and value else [value]:
                if not Path(str(path)).is_file():
                    raise SettingError(f"{name}={path} is not a file: check the path.")
        elif not self.allows(value):
            raise SettingError(f"{name}={'null' if value is None else repr(value)} is not allowed: use {self}.")

        key = self.divides or self.at_most
        bound = others.get(key) if others and key else None
        if value is None or not isinstance(bound, int):
            return
        other = f"{name.rpartition('.')[0]}.{key}"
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
        bounds = self.whole or self.number
        types = (int,) if self.whole else (int, float)
        return bounds is not None and type(value) in types and bounds[0] <= value <= bounds[1]

    def __str__(self) -> str:
        choices = ["a whole number from {:,} to {:,}".format(*self.whole)] if self.whole else []
        if self.number:
            choices.append("a number from {:g} to {:g}".format(*self.number))
        options = dict.fromkeys("null" if option is None else str(option).lower() for option in self.one_of)
        choices += [f"one of {', '.join(options)}"] if len(options) > 1 else options
        if self.count is None:
            return ", or ".join(choices)
        fewest, most = self.count
        size = most if fewest == most else f"up to {most}"
        return f"a list in square brackets of {size} values, each {', or '.join(choices)}"


_read_once = functools.cache(read_packaged)


def check_limits(option: str, **settings: Any) -> None:
    """Check the arguments of a class that is built in Python against the limits of a packaged YAML, such as pe/rope."""
    group = option.partition("/")[0]
    contents = _read_once(PACKAGED / f"{option}.yaml")
    limits = contents.get(group, contents)["_limits_"]
    for name, value in settings.items():
        if name in limits:
            Limit(**limits[name]).check(f"{group}.{name}", value, settings)


MARGINS = Limit(number=(1e-12, 1e12), one_of=[None])  # the limits of `margin=`, in a sweep and in `ask`
