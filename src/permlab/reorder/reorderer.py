"""A function that reorders an example, whatever holds its tensors."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from permlab.errors import SettingError

ByKey = dict[Any, Tensor]  # by name, or by place in a tuple
Apart = tuple[list[Any], Callable[[list[Any]], Any], "Reorderer"]  # rows, what joins some, and what reorders one


@dataclass(frozen=True)
class Reorderer:
    """Call it with an example and a permutation `p`, and place k gets what was in place `p[k]`.

    Args:
        things: What reports call the things that move.
        count: A function of the example's tensors, by name, that gives the number of things.
        move: A function of those tensors and a permutation that gives the tensors that change.
        takes_repeats: Whether the permutation may name a thing twice.

    Example:
        >>> move = lambda tensors, order: {"x": tensors["x"][order]}
        >>> lines = permlab.reorder.Reorderer("lines", lambda tensors: len(tensors["x"]), move)
        >>> lines({"x": torch.tensor([5, 6, 7])}, [2, 0, 1])
        {'x': tensor([7, 5, 6])}
    """

    things: str  # what it moves, for people
    count: Callable[[ByKey], int]
    move: Callable[[ByKey, Tensor], ByKey]  # gives the tensors that change
    takes_repeats: bool = False  # whether `p` may name a thing twice

    def length(self, example: Any) -> int:
        return self.count(tensors_of(example))

    def __call__(self, example: Any, permutation: Sequence[int]) -> Any:
        return with_tensors(example, self.move(tensors_of(example), torch.as_tensor(permutation)))

    def parts(self, example: Any) -> list[int]:
        """For each thing, the part of the example that it may not leave."""
        return [0] * self.length(example)

    def apart(self, batch: Any) -> Apart:
        """Its rows lie along axis 0."""
        tensors = tensors_of(batch)
        size = len(next(iter(self.move(tensors, torch.arange(self.count(tensors))).values())))
        tensors = {key: value for key, value in tensors.items() if value.shape[:1] == (size,)}

        def joined(rows: list[Any]) -> Any:
            each_row = list(map(tensors_of, rows))
            return with_tensors(batch, {key: torch.cat([row[key] for row in each_row]) for key in tensors})

        pieces = zip(*(value.split(1) for value in tensors.values()), strict=True)
        return (
            [with_tensors(batch, dict(zip(tensors, (each.clone() for each in row), strict=True))) for row in pieces],
            joined,
            self,
        )


def _values_of(example: Any) -> dict[Any, Any]:
    if hasattr(example, "keys"):
        return {key: example[key] for key in example.keys()}  # noqa: SIM118, since a graph iterates over pairs
    return dict(enumerate(example if isinstance(example, tuple | list) else [example]))


def tensors_of(example: Any) -> ByKey:
    found = {
        key: torch.as_tensor(value.copy()) if isinstance(value, np.ndarray) else value
        for key, value in _values_of(example).items()
        if isinstance(value, Tensor | np.ndarray)
    }
    if hasattr(example, "keys") and not isinstance(example, Mapping):  # a graph's keys come from a set
        return dict(sorted(found.items(), key=lambda pair: (pair[1].shape[:1], pair[0])))
    return found


def with_tensors(example: Any, tensors: ByKey) -> Any:
    """A copy that holds these."""
    values = _values_of(example)
    changed = {key: value.numpy() if isinstance(values[key], np.ndarray) else value for key, value in tensors.items()}
    if isinstance(example, tuple | list):
        return tuple((values | changed).values())
    if not hasattr(example, "keys"):
        return changed[0]
    result = copy.copy(example)
    for key, value in changed.items():
        result[key] = value
    return result


def chosen(tensors: ByKey, names: Any, fits: Callable[[Any, Tensor], bool], wanted: str) -> ByKey:
    """Those that `names` gives, or else all that fit."""
    if names is None:
        names = [name for name, value in tensors.items() if fits(name, value)]
    names = [names] if isinstance(names, str | int) else list(names)
    if not names or not all(name in tensors and fits(None, tensors[name]) for name in names):
        shapes = ", ".join(f"{name} {tuple(value.shape)}" for name, value in tensors.items()) or "none"
        raise SettingError(f"This reorder= needs {wanted}, and the example has {shapes}.")
    return {name: tensors[name] for name in names}
