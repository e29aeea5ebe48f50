"""The allowed values of the built-in settings. Free of torch, so a sweep is checked before it starts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from permlab.errors import SettingError


@dataclass(frozen=True)
class Number:
    low: float
    high: float
    whole: bool = True
    optional: bool = False

    def allows(self, value: Any) -> bool:
        if value is None:
            return self.optional
        kinds = (int,) if self.whole else (int, float)
        return type(value) in kinds and self.low <= value <= self.high

    def __str__(self) -> str:
        if self.whole:
            return f"a whole number from {self.low:,} to {self.high:,}"
        return f"a number from {self.low:g} to {self.high:g}"


@dataclass(frozen=True)
class OneOf:
    options: tuple[Any, ...]

    def allows(self, value: Any) -> bool:
        return any(type(value) is type(option) and value == option for option in self.options)

    def __str__(self) -> str:
        return "one of " + ", ".join(str(option).lower() for option in self.options)


@dataclass(frozen=True)
class ListOf:
    item: Number
    fewest: int
    most: int

    def allows(self, value: Any) -> bool:
        return (
            isinstance(value, list | tuple)
            and self.fewest <= len(value) <= self.most
            and all(map(self.item.allows, value))
        )

    def __str__(self) -> str:
        count = self.most if self.fewest == self.most else f"up to {self.most}"
        return f"a list in square brackets of {count} values, each {self.item}"


class SharesOrColumn:
    def allows(self, value: Any) -> bool:
        return isinstance(value, str | int) or (
            ListOf(Number(0, 1e6, whole=False), 2, 3).allows(value) and all(value[:2])
        )

    def __str__(self) -> str:
        return (
            "shares for training, validation and test, such as [0.7,0.15,0.15], or a column that names each row's split"
        )


MAX_LENGTH = 8192
MAX_PARAMETERS = 500_000_000
MAX_BATCH_ELEMENTS = 2**22
MAX_RUNS = 10_000
MAX_FILE_BYTES = 2**30
MAX_FILE_ROWS = 5_000_000
MAX_FILE_CELLS = 100_000_000
MAX_FILE_VOCABULARY = 50_000
MAX_CLASSES = 1000

_FLAG = OneOf((True, False))
_SEED = Number(0, 2**32 - 1)
_ROWS = Number(2, 1_000_000)

LIMITS: dict[str, Number | OneOf | ListOf | SharesOrColumn] = {
    "seed": _SEED,
    "probe": _FLAG,
    "data.seed": _SEED,
    "data.batch_size": Number(1, 65_536),
    "data.validation_rows": _ROWS,
    "data.test_rows": _ROWS,
    "data.length_rows": _ROWS,
    "trainer.max_steps": Number(1, 100_000_000),
    "trainer.eval_every": Number(1, 100_000_000, optional=True),
    "trainer.patience": Number(1, 10_000, optional=True),
    "trainer.accelerator": OneOf(("auto", "cpu", "gpu", "cuda", "mps")),
    "trainer.threads": Number(1, 1024),
    "trainer.gradient_clip_val": Number(1e-9, 1e9, whole=False, optional=True),
    "trainer.checkpoint_seconds": Number(0, 1e9, whole=False),
    "optimizer.lr": Number(0, 1e30, whole=False),
    "optimizer.betas": ListOf(Number(0, 0.999999, whole=False), 2, 2),
    "optimizer.weight_decay": Number(0, 100, whole=False),
    "optimizer.warmup": Number(0, 1, whole=False),
    "task.length": Number(2, MAX_LENGTH),
    "task.min_length": Number(1, MAX_LENGTH, optional=True),
    "task.test_lengths": ListOf(Number(2, MAX_LENGTH), 0, 100),
    "task.vocab_size": Number(2, 1_000_000),
    "task.noise": Number(0, 0.1, whole=False),
    "task.per_step": Number(1, 4096),
    "task.tokens": OneOf(("auto", "words", "chars", "numbers", "categories")),
    "task.split": SharesOrColumn(),
    "task.header": OneOf(("auto", True, False)),
    "task.regression": OneOf(("auto", True, False)),
    "task.decimal": OneOf(("auto", "point", "comma")),
    "model.width": Number(1, 8192),
    "model.heads": Number(1, 256),
    "model.layers": Number(1, 256),
    "model.feedforward": Number(1, 65_536, optional=True),
    "model.dropout": Number(0, 0.99, whole=False),
    "model.inducing_points": Number(1, 4096, optional=True),
    "model.layer_norm": _FLAG,
    "mask.radius": Number(0, MAX_LENGTH),
    "pe.base": Number(1, 1e12, whole=False),
    "pe.pairs": OneOf(("adjacent", "halves")),
    "pe.max_positions": Number(1, 1_000_000, optional=True),
    "pe.buckets": Number(4, 256),
    "pe.max_distance": Number(1, 100_000),
    "pe.hidden": Number(1, 256),
    "pe.threshold": Number(1, 1e6, whole=False),
    "pe.max_count": Number(1, MAX_LENGTH),
    "positions.bound": Number(2, 1_000_000),
}


def check_limits(settings: Mapping[str, Any]) -> None:
    """Refuse values out of range. `settings` has dotted names; one without a limit passes."""
    for name, value in settings.items():
        if name in LIMITS and not LIMITS[name].allows(value):
            shown = "null" if value is None else repr(value)
            raise SettingError(f"{name}={shown} is not allowed: use {LIMITS[name]}.")
    if "model.width" in settings and "model.heads" in settings:
        head_width(settings["model.width"], settings["model.heads"])
    if (settings.get("task.min_length") or 0) > settings.get("task.length", math.inf):
        raise SettingError(
            f"task.min_length={settings['task.min_length']} is above task.length={settings['task.length']}: "
            "lower it or raise task.length."
        )
    longest = max([settings.get("task.length", 1), *settings.get("task.test_lengths", [])])
    for name, length, most in [
        ("data.batch_size", settings.get("task.length", 1), MAX_BATCH_ELEMENTS),
        ("data.validation_rows", settings.get("task.length", 1), 16 * MAX_BATCH_ELEMENTS),
        ("data.test_rows", settings.get("task.length", 1), 16 * MAX_BATCH_ELEMENTS),
        ("data.length_rows", longest, 16 * MAX_BATCH_ELEMENTS),
    ]:
        if settings.get(name, 0) * length > most:
            raise SettingError(
                f"{name}={settings[name]} at length {length} is past the limit of {most:,} elements: lower either."
            )
    width = settings.get("model.width", 0)
    layer = 4 * width**2 + 2 * width * (settings.get("model.feedforward") or 2 * width)
    if settings.get("model.layers", 0) * layer + settings.get("task.vocab_size", 0) * width > MAX_PARAMETERS:
        raise SettingError(
            f"The model would pass the limit of {MAX_PARAMETERS:,} parameters: "
            "lower model.width, model.layers or task.vocab_size."
        )


def head_width(width: int, heads: int) -> int:
    """The width of one head."""
    if heads < 1 or width % heads:
        divisors = ", ".join(str(count) for count in range(1, min(width, 64) + 1) if width % count == 0)
        raise SettingError(f"model.heads={heads} does not divide model.width={width}: use one of {divisors}.")
    return width // heads


def training_bytes(settings: Mapping[str, Any], elements: int, pairs: int) -> int:
    """Roughly the memory of one step of a built-in model, on a batch with that many elements and pairs of them."""
    width, layers = settings.get("model.width", 0), settings.get("model.layers", 0)
    heads = 0 if settings.get("model.inducing_points") else settings.get("model.heads", 0)
    return int(4 * (layers + 1) * (2 * heads * pairs + 16 * width * elements + 32 * width**2))


def check_file_size(path: Path, size: int | None = None) -> None:
    """`size` is that of the contents, for a file that is compressed."""
    if (path.stat().st_size if size is None else size) > MAX_FILE_BYTES:
        raise SettingError(
            f"{path} holds more than the limit of {MAX_FILE_BYTES // 2**30} GB: use a sample of its rows."
        )
