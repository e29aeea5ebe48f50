"""Metrics outside training: their names and directions, and their values for each row, which intervals need."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from permlab.errors import SettingError, suggestion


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
    def heading(self) -> str:
        return self.name + {True: " ↑", False: " ↓", None: ""}[self.higher_is_better]


TOP = 10  # the positions of a ranking that count
# The scores that tasks have without being asked.
_HIGHER_IS_BETTER = ("accuracy", "balanced_accuracy", "exact_match", "ndcg", "hit_rate", "mrr")
BUILT_IN = {name: Metric(name, name in _HIGHER_IS_BETTER) for name in (*_HIGHER_IS_BETTER, "loss", "bits", "mae")}


def monitored(monitor: str, chosen: Iterable[Metric]) -> Metric:
    """The metric behind a name such as val/f1."""
    name = monitor.removeprefix("val/")
    return (BUILT_IN | {each.name: each for each in chosen}).get(name, Metric(name, None))


@dataclass(frozen=True)
class Scorer:
    metric: Metric
    title: str
    # What an answer is: a class, all classes' probabilities, the true class's probability or rank, or a number.
    reads: Literal["class", "probabilities", "true_probability", "rank", "value"]
    formula: Callable[..., np.ndarray]
    is_by_class: bool = False  # whether every class weighs the same
    prior_corrections: tuple[float, ...] = (0.0,)  # strengths to try of dividing by the class frequencies

    @property
    def name(self) -> str:
        return self.metric.name

    @property
    def sign(self) -> int:
        return self.metric.sign

    @property
    def has_classes(self) -> bool:
        return self.reads != "value"

    @property
    def is_share(self) -> bool:
        """Whether it lies between 0 and 1."""
        return self.reads in ("class", "probabilities", "rank")

    @property
    def is_in_points(self) -> bool:
        """Whether its gains are given in percentage points, as those of accuracy, F1 and AUROC are."""
        return self.reads in ("class", "probabilities")

    def weights(self, targets: np.ndarray) -> np.ndarray | None:
        return _class_weights(targets) if self.is_by_class else None

    def by_row(self, answers: np.ndarray, targets: np.ndarray, folds: np.ndarray | None = None) -> np.ndarray:
        """Numbers whose mean by `weights` is the metric. `folds` say which fit gave each answer, if several did.

        Where the metric is no mean, a row's number is the metric plus how far that row pulls it (its influence).
        """
        if self.reads != "probabilities":
            return self.formula(answers, targets)
        return self.formula(answers, targets, np.zeros_like(targets) if folds is None else folds)

    def score(self, answers: np.ndarray, targets: np.ndarray, folds: np.ndarray | None = None) -> float:
        return float(np.average(self.by_row(answers, targets, folds), weights=self.weights(targets)))

    def chance(self, targets: np.ndarray) -> float:
        """The score of the best constant answer."""
        if self.reads == "value":
            scores = [self.score(np.full(len(targets), each(targets)), targets) for each in (np.median, np.mean)]
            return min(scores)
        counts = np.bincount(targets)
        if self.reads == "true_probability":
            return self.score(counts[targets] / len(targets), targets)
        if self.reads == "rank":
            return self.score(1 + (-counts).argsort().argsort()[targets], targets)
        return self.score(np.full(len(targets), counts.argmax()), targets) if self.reads == "class" else 0.5


def _class_weights(targets: np.ndarray) -> np.ndarray:
    counts = np.bincount(targets)
    return 1 / (counts[targets] * np.count_nonzero(counts))


def _is_right(answers: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return (answers == targets).astype(np.float64)


def _f1(answers: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Macro F1 over the classes in the targets or the predictions."""
    right, size = answers == targets, max(answers.max(), targets.max()) + 1
    occurrences = np.bincount(targets, minlength=size) + np.bincount(answers, minlength=size)
    each, classes = 2 * np.bincount(targets, right, size) / np.maximum(occurrences, 1), np.count_nonzero(occurrences)
    influence = (2 * right - each[targets]) / occurrences[targets] - each[answers] / occurrences[answers]
    return (each.sum() + influence / _class_weights(targets)) / classes


def _auroc(probabilities: np.ndarray, targets: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Each class against the rest, with a row's influence as in DeLong et al. (1988).

    Only rows of one fold are ranked against each other: each fold's model was fitted on other class frequencies.
    """
    areas, influence = [], np.zeros(len(targets))
    for number in np.unique(targets):
        is_own, won, pairs = targets == number, np.zeros(len(targets)), np.zeros(len(targets))
        for fold in np.intersect1d(folds[is_own], folds[~is_own]):
            own, others = is_own & (folds == fold), ~is_own & (folds == fold)
            won[own], pairs[own] = _share_below(probabilities[own, number], probabilities[others, number]), others.sum()
            won[others], pairs[others] = (
                1 - _share_below(probabilities[others, number], probabilities[own, number]),
                own.sum(),
            )
        if pairs.any():
            areas.append(np.average(won, weights=pairs))
            influence += (won - areas[-1]) * pairs / pairs[is_own].sum()
    return (sum(areas) + influence / _class_weights(targets)) / len(areas) if areas else np.full(len(targets), np.nan)


def _share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A tie counts half."""
    ascending = np.sort(others)
    return (ascending.searchsorted(values, "left") + ascending.searchsorted(values, "right")) / (2 * len(others))


def _surprise(probability: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return -np.log2(probability)


def _absolute_error(answers: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.abs(answers - targets)


def _rmse(answers: np.ndarray, targets: np.ndarray) -> np.ndarray:
    squares = (answers - targets) ** 2
    root = np.sqrt(squares.mean())
    return (root + squares / root) / 2 if root else squares


def _is_hit(ranks: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return (ranks <= TOP).astype(np.float64)


def _discounted_gain(ranks: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return _is_hit(ranks, targets) / np.log2(1 + ranks)


ACCURACY = Scorer(BUILT_IN["accuracy"], "accuracy", "class", _is_right)
BALANCED_ACCURACY = Scorer(BUILT_IN["balanced_accuracy"], "balanced accuracy", "class", _is_right, True, (1.0,))
MAE = Scorer(BUILT_IN["mae"], "MAE", "value", _absolute_error)
LOG_LOSS = Scorer(BUILT_IN["bits"], "log loss", "true_probability", _surprise)
_F1 = Scorer(Metric("f1", True), "macro F1", "class", _f1, True, (0.0, 0.25, 0.5, 0.75, 1.0))
AUROC = Scorer(Metric("auroc", True), "AUROC", "probabilities", _auroc, True)
RMSE = Scorer(Metric("rmse", False), "RMSE", "value", _rmse)
NDCG = Scorer(BUILT_IN["ndcg"], f"NDCG@{TOP}", "rank", _discounted_gain)
HIT_RATE = Scorer(BUILT_IN["hit_rate"], "hit rate", "rank", _is_hit)
CHOOSABLE = {each.name: each for each in (ACCURACY, BALANCED_ACCURACY, _F1, AUROC, MAE, RMSE, NDCG)}


def scorer_named(name: object) -> Scorer:
    if not isinstance(name, str) or name.lower() not in CHOOSABLE:
        hint = suggestion(str(name), list(CHOOSABLE))
        raise SettingError(f"metric={name} is not one of {', '.join(CHOOSABLE)}.{hint}")
    return CHOOSABLE[name.lower()]


def scorer_for(name: str | None, has_classes: bool, setting: str = "task.regression") -> Scorer:
    """With no name, the usual one for such targets."""
    scorer = scorer_named(name) if name is not None else ACCURACY if has_classes else MAE
    if scorer.has_classes != has_classes:
        fitting = ", ".join(
            each.name for each in CHOOSABLE.values() if each.has_classes == has_classes and each != NDCG
        )
        kind, other = ("classes", "true") if has_classes else ("amounts", "false")
        raise SettingError(
            f"metric={name} does not fit these labels, which were read as {kind}. Choose one of {fitting}, or set "
            f"{setting}={other}."
        )
    return scorer
