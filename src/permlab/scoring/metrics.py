"""Metrics outside training: their names, their directions, and the per-row values that intervals need."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from permlab.errors import SettingError, suggestion


@dataclass(frozen=True)
class Metric:
    """The name and the direction of a score.

    Attributes:
        name: As in test/NAME.
        higher_is_better: None if the metric's author did not say.
        chance: The score of the best constant prediction on the test rows, if that is known.
    """

    name: str
    higher_is_better: bool | None
    chance: float | None = None

    @property
    def sign(self) -> int:
        """The factor that makes a higher score the better one."""
        return -1 if self.higher_is_better is False else 1

    @property
    def heading(self) -> str:
        return self.name + {True: " ↑", False: " ↓", None: ""}[self.higher_is_better]


TOP = 10  # NDCG and the hit rate count this many of the highest ranks

# The metrics that a run reports by default
_HIGHER_IS_BETTER = ("accuracy", "balanced_accuracy", "exact_match", "ndcg", "hit_rate", "mrr")
BUILT_IN = {name: Metric(name, name in _HIGHER_IS_BETTER) for name in (*_HIGHER_IS_BETTER, "loss", "bits", "mae")}


def monitored(monitor: str, chosen: Iterable[Metric]) -> Metric:
    """Return the metric behind a name such as val/f1, from the built-in ones and those `chosen`."""
    name = monitor.removeprefix("val/")
    return (BUILT_IN | {each.name: each for each in chosen}).get(name, Metric(name, None))


@dataclass(frozen=True)
class Scorer:
    """A metric that is computed in NumPy, as the weighted mean of a value for each row.

    Attributes:
        metric: Its name and direction.
        title: Its name in a sentence.
        reads: What it takes as a row's prediction: a class, all classes' probabilities, the true class's probability
            or rank, or a number.
        formula: Gives the value for each row, from the predictions and the targets.
        is_by_class: Whether every class weighs the same.
        prior_corrections: The powers of the class frequencies by which a learner may divide its probabilities.
    """

    metric: Metric
    title: str
    reads: Literal["class", "probabilities", "true_probability", "rank", "value"]
    formula: Callable[..., np.ndarray]
    is_by_class: bool = False
    prior_corrections: tuple[float, ...] = (0.0,)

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
    def is_between_0_and_1(self) -> bool:
        """Whether the score lies between 0 and 1."""
        return self.reads in ("class", "probabilities", "rank")

    @property
    def is_in_points(self) -> bool:
        """Whether gains are given in percentage points, as those of accuracy, F1 and AUROC are."""
        return self.reads in ("class", "probabilities")

    def weights(self, targets: np.ndarray) -> np.ndarray | None:
        return _class_weights(targets) if self.is_by_class else None

    def by_row(self, answers: np.ndarray, targets: np.ndarray, folds: np.ndarray | None = None) -> np.ndarray:
        """Return a value for each row, whose mean by `weights` is the score. `folds` says which fit gave each answer.

        For a metric that is not a mean, such as F1, a row's value is the score plus that row's influence on it.
        """
        if self.reads != "probabilities":
            return self.formula(answers, targets)
        return self.formula(answers, targets, np.zeros_like(targets) if folds is None else folds)

    def score(self, answers: np.ndarray, targets: np.ndarray, folds: np.ndarray | None = None) -> float:
        return float(np.average(self.by_row(answers, targets, folds), weights=self.weights(targets)))

    def chance(self, targets: np.ndarray) -> float:
        """Return the score of the best constant prediction."""
        if self.reads == "value":
            return min(self.score(centre(targets), targets) for centre in (np.median, np.mean))
        counts = np.bincount(targets)
        if self.reads == "class":
            return self.score(np.full_like(targets, counts.argmax()), targets)
        if self.reads == "true_probability":
            return self.score(counts[targets] / len(targets), targets)
        if self.reads == "rank":
            return self.score(1 + (-counts).argsort().argsort()[targets], targets)
        return 0.5


def _class_weights(targets: np.ndarray) -> np.ndarray:
    counts = np.bincount(targets)
    return 1 / (counts[targets] * np.count_nonzero(counts))


def _is_right(answers: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return (answers == targets).astype(np.float64)


def _f1(answers: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Macro F1, over the classes that occur among the targets or the predictions."""
    is_right = answers == targets
    occurrences = np.bincount(np.append(targets, answers))
    by_class = 2 * np.bincount(targets, is_right, len(occurrences)) / np.maximum(occurrences, 1)
    influence = (2 * is_right - by_class[targets]) / occurrences[targets] - by_class[answers] / occurrences[answers]
    return (by_class.sum() + influence / _class_weights(targets)) / np.count_nonzero(occurrences)


def _auroc(probabilities: np.ndarray, targets: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """One-against-the-rest AUROC, with each row's influence as in DeLong et al. (1988).

    Only rows of one fold are ranked against each other, since each fold's model was fitted on other class frequencies.
    """
    areas = []
    influence = np.zeros(len(targets))
    for label in np.unique(targets):
        scores = probabilities[:, label]
        is_positive = targets == label
        # For each row: how many pairs of a positive and a negative it is in, and the share that are ranked rightly
        pairs, concordance = np.zeros((2, len(targets)))
        for fold in np.intersect1d(folds[is_positive], folds[~is_positive]):
            in_fold = folds == fold
            positives = in_fold & is_positive
            negatives = in_fold & ~is_positive
            pairs[positives] = negatives.sum()
            pairs[negatives] = positives.sum()
            concordance[positives] = _share_below(scores[positives], scores[negatives])
            concordance[negatives] = 1 - _share_below(scores[negatives], scores[positives])
        if pairs.any():
            area = np.average(concordance, weights=pairs)
            areas.append(area)
            influence += (concordance - area) * pairs / pairs[is_positive].sum()
    if not areas:
        return np.full(len(targets), np.nan)
    return (sum(areas) + influence / _class_weights(targets)) / len(areas)


def _share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return, for each of `values`, the share of the `others` that are lower. A tie counts half."""
    ascending = np.sort(others)
    return (ascending.searchsorted(values, "left") + ascending.searchsorted(values, "right")) / (2 * len(others))


def _bits(probability: np.ndarray, targets: np.ndarray) -> np.ndarray:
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
LOG_LOSS = Scorer(BUILT_IN["bits"], "log loss", "true_probability", _bits)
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
    """Return the named scorer, or the default for such targets. `setting` is the one that says which kind they are."""
    if name is None:
        return ACCURACY if has_classes else MAE
    scorer = scorer_named(name)
    if scorer.has_classes != has_classes:
        fitting = [each.name for each in CHOOSABLE.values() if each.has_classes == has_classes and each != NDCG]
        kind, other = ("classes", "true") if has_classes else ("a regression target", "false")
        raise SettingError(
            f"metric={name} does not fit these labels, which were read as {kind}. Choose one of "
            f"{', '.join(fitting)}, or set {setting}={other}."
        )
    return scorer
