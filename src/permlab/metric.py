"""What a reader must know of a score. Reports use it too, so torch is not imported here."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    """A score's name, its direction and its chance level."""

    name: str  # as in test/NAME
    higher_is_better: bool | None  # None where its author did not say
    chance: float | None = None  # the score of the best constant answer on the test rows

    @property
    def sign(self) -> int:
        """What turns a score into one that is better when higher."""
        return -1 if self.higher_is_better is False else 1

    @property
    def direction(self) -> str:
        return {True: "higher is better", False: "lower is better", None: "no direction given"}[self.higher_is_better]

    @property
    def heading(self) -> str:
        return self.name + {True: " ↑", False: " ↓", None: ""}[self.higher_is_better]


TOP = 10  # the places of a ranking that count
# The scores that tasks have without being asked.
BUILT_IN = {
    **{
        name: Metric(name, True) for name in ("accuracy", "balanced_accuracy", "exact_match", "ndcg", "hit_rate", "mrr")
    },
    **{name: Metric(name, False) for name in ("loss", "bits", "mae")},
}


def monitored(monitor: str, chosen: Iterable[Metric]) -> Metric:
    """The metric behind a name such as val/f1."""
    name = monitor.removeprefix("val/")
    return (BUILT_IN | {each.name: each for each in chosen}).get(name, Metric(name, None))
