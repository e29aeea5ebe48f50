"""A model's inputs and answers as texts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from permlab.spec import Spec

_UNKNOWN = "<unknown>"
_MOST_VALUES = 4  # of one element


class Spelling(NamedTuple):
    spec: Spec
    fields: list[Sequence[str]]  # for each that has names, those of its ids
    classes: Sequence[str]

    @classmethod
    def of(cls, spec: Spec, encoding: dict[str, Any], task: Any = None) -> "Spelling":
        """By the run's encoding.json, or else the task's `token_names`."""
        if "characters" in encoding:
            return cls(spec, [[_UNKNOWN, *encoding["characters"]]], [_UNKNOWN, *encoding["characters"]])
        if not encoding and hasattr(task, "token_names"):
            tokens, classes = task.token_names()
            return cls(spec, [tokens], classes)
        return cls(
            spec, [[_UNKNOWN, *each] for each in encoding.get("vocabulary") or []], encoding.get("classes") or []
        )

    def answer(self, value: float) -> str:
        return f"{value:.6g}" if self.spec.regression else _name(self.classes, value)

    def elements(self, inputs: Tensor) -> list[str]:
        """For (N, ...) without padding. A time or a coupled position stands after @."""
        ids, texts = len(self.spec.sizes), []
        names = self.fields + [[]] * ids
        for values in inputs.reshape(len(inputs), -1).tolist():
            place = f" @{values.pop() / self.spec.time_unit:.4g}" if self.spec.coordinates else ""
            values = values[:-1] if self.spec.coordinates == "coupled" else values  # without its part of the row
            words = [*map(_name, names, values[:ids]), *(f"{each:.3g}" for each in values[ids:])]
            texts.append(",".join(words[:_MOST_VALUES]) + ",…" * (len(words) > _MOST_VALUES) + place)
        return texts


def _name(names: Sequence[str], number: float) -> str:
    return str(names[round(number)] if 0 <= number < len(names) else round(number))
