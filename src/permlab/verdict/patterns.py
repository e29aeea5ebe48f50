"""Which order matters: patterns that tell what the blind side missed, found on some rows and measured on others."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from permlab.data.rows import Rows
from permlab.data.splits.holdouts import Split
from permlab.phrases import figure
from permlab.seeds import derive_seed
from permlab.verdict.calibration import calibrated
from permlab.verdict.folds import SET_ASIDE
from permlab.verdict.pattern_kinds import WORDS, candidates_in
from permlab.verdict.selection import Winner
from permlab.verdict.threads import in_threads

if TYPE_CHECKING:
    from permlab.verdict.quick_learners import QuickLearners

_FINDING_FOLDS = 3  # the others give the figures, unless test rows are given
_MOST_ROWS = 6000  # that find, and again that give the figures
_MOST_ELEMENTS = 200_000  # likewise
_MOST_CLASSES = 20
_SHORTLIST = 60  # patterns of each kind
_FEWEST_ROWS = 10  # with a pattern, and without it
_MOST_TRIED = 5
_FOUND = 3.0  # standard errors
_CONFIRMED = 2.33  # standard errors, which one pattern in a hundred reaches by chance


@dataclass(frozen=True, kw_only=True)
class Pattern:
    """Its figures are from the test rows that hold all its `elements`: those with the pattern, against the others.

    Its `kind` is "before" (at any distance), "first_before" (by first occurrences), "start", "end", "run" (two to four
    in a row) or "place". It was found on three folds, and is measured on the other two or on the user's test rows.
    """

    elements: tuple[str, ...]
    label: Any  # the class that it makes likelier, or the mean target of its rows
    kind: str
    place: int | None  # for the kind "place", from 0
    field: int  # which of an element's categories it is about, from 0
    rows: int
    rate: float  # the share of them that have the label, or their mean target
    other_rows: int
    other_rate: float
    text: str


class _Entry(NamedTuple):
    kind: str
    field: int
    elements: np.ndarray
    place: int
    has: np.ndarray  # for each row
    could_have: np.ndarray  # whether its bag holds the elements
    repeats: float  # how often one of those is there more often than the pattern needs, which makes it hard to read


def patterns_in(learners: "QuickLearners", blind: Winner) -> list[Pattern]:
    """The patterns that best explain the errors of the `blind` side's winner, the strongest first."""
    rows, labels = learners.sample.rows, learners.sample.labels
    if rows.codes is None:
        return []
    finding, test = _parts(learners)
    if len(np.unique(learners.folds.of_row[finding] % _FINDING_FOLDS)) < 2 or not len(test):
        return []
    rows, known = rows.take(np.concatenate([finding, test])), len(finding)
    classes = _classes_to_explain(rows.targets[:known]) if learners.classes else None
    outcomes = rows.targets[:, None] if classes is None else 1.0 * (rows.targets[:, None] == classes)
    missed = outcomes - _blind_answers(learners, blind, finding, test, classes)
    entries = [entry for field in range(rows.widths[0]) for entry in _shortlist(rows, field, missed[:known])]
    if not entries:
        return []
    has, could_have = np.array([each.has for each in entries]), np.array([each.could_have for each in entries])
    repeats = np.array([[each.repeats] for each in entries])
    found = []
    for _ in range(_MOST_TRIED):
        leads, evidence = _contrasts(has[:, :known], could_have[:, :known], missed[:known])
        evidence = np.abs(evidence) if classes is None else evidence
        # Of equals, such as a pattern and its mirror image, the plainest is taken, and then the first class and kind.
        evidence = evidence * (1 - 0.01 * repeats)
        column, best = np.argwhere(evidence.max() - 1e-6 <= evidence.T)[0]
        if evidence[best, column] < _FOUND:
            break
        # The figures that are shown must bear it out too, and not only what the blind side missed.
        checks = (_contrasts(has[[best], known:], could_have[[best], known:], y[known:])[1] for y in (missed, outcomes))
        if all(each[0, column] * np.sign(leads[best, column]) > _CONFIRMED for each in checks):
            label = None if classes is None else labels[classes[column]]
            found.append(_pattern(rows, entries[best], outcomes[known:, column], label))
        share = has[best, :known].sum() / could_have[best, :known].sum()
        missed = missed - np.outer(has[best] - share * could_have[best], leads[best])  # the next must tell more
        has[(has == has[best]).all(1)] = False
    return found


def _parts(learners: "QuickLearners") -> tuple[np.ndarray, np.ndarray]:
    fold = learners.folds.of_row
    is_test = fold == SET_ASIDE if SET_ASIDE in fold else fold >= _FINDING_FOLDS
    most = min(_MOST_ROWS, max(500, int(_MOST_ELEMENTS / learners.rows.lengths.mean())))
    source = np.random.default_rng(derive_seed(learners.seed, "patterns"))
    finding, test = (source.permutation(np.flatnonzero(side))[:most] for side in (~is_test, is_test))
    return finding, test


def _classes_to_explain(targets: np.ndarray) -> np.ndarray:
    """The commonest. First comes the likeliest to be of interest: a clearly rare one, or else the last, such as 1."""
    counts = np.bincount(targets)
    kept = (-counts).argsort(kind="stable")[: min(_MOST_CLASSES, np.count_nonzero(counts))]
    return kept[np.lexsort((-kept, counts[kept] > 0.8 * counts[kept].mean()))]


def _blind_answers(
    learners: "QuickLearners", blind: Winner, finding: np.ndarray, test: np.ndarray, classes: np.ndarray | None
) -> np.ndarray:
    """For the rows that find and then the test rows, each from fits on other rows that find."""
    part = learners.folds.of_row[finding] % _FINDING_FOLDS

    def without(held: int) -> np.ndarray:
        split = Split(finding[part != held], np.concatenate([finding[part == held], test]))
        ((_, predictions),) = learners.predict([blind.candidate], split)
        if classes is None:
            return predictions.values[:, None]
        return calibrated(predictions, blind.calibration.sharpness)[:, classes]

    found = in_threads(without, np.unique(part).tolist(), learners.fit_size)
    own = np.concatenate([each[: -len(test)] for each in found])[part.argsort(kind="stable").argsort()]
    return np.concatenate([own, np.mean([each[-len(test) :] for each in found], axis=0)])


def _shortlist(rows: Rows, field: int, missed: np.ndarray) -> list[_Entry]:
    """Of each kind, those that go most with what was `missed` in the first rows."""
    assert rows.codes is not None
    codes, entries = rows.codes[:, field], list[_Entry]()
    tally = sparse.csc_array((np.ones(len(codes), np.int32), (rows.owner, codes)))
    standard = (missed - missed.mean(0)) / np.maximum(missed.std(0), 1e-12)
    for kind, has, elements, places in candidates_in(Rows(rows.lengths, codes[:, None])):
        finding = has[: len(missed)]
        common = np.flatnonzero((sizes := finding.sum(0)) >= _FEWEST_ROWS)
        variances = sizes[common] * (1 - sizes[common] / (len(missed) + 1))
        promise = np.abs(finding[:, common].T @ standard).max(1) / np.sqrt(variances)
        best = common[(-promise).argsort(kind="stable")[:_SHORTLIST]]
        counts = tally[:, elements[best].ravel()].toarray().reshape(len(rows), *elements[best].shape)
        needed = (elements[best, :, None] == elements[best, None]).sum(2)
        could_have = (counts >= needed).all(2).T
        repeats = ((counts > needed).any(2).T & could_have).sum(1) / could_have.sum(1)
        each = (elements[best], places[best].tolist(), has[:, best].toarray().T > 0, could_have, repeats)
        entries += map(partial(_Entry, kind, field), *each)
    return entries


def _contrasts(has: np.ndarray, could_have: np.ndarray, missed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(patterns, classes): how much more was missed with the pattern than without, as it is and in standard errors."""
    inside, outside = has.sum(1, keepdims=True), (could_have & ~has).sum(1, keepdims=True)
    is_telling, inside, outside = np.minimum(inside, outside) >= _FEWEST_ROWS, inside.clip(1), outside.clip(1)
    powers = np.hstack([missed, missed**2])
    own, total = has @ powers, could_have @ powers

    def moments(sums: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, square = np.hsplit(sums / count, 2)
        return mean, square - mean**2

    (mean, spread), (other_mean, other_spread) = moments(own, inside), moments(total - own, outside)
    pooled = moments(total, inside + outside)[1] * (1 / inside + 1 / outside)
    # A few rows of a high risk vary far more than the many of a low one.
    lead, variance = mean - other_mean, np.maximum(pooled, spread / inside + other_spread / outside)
    return lead, is_telling * lead / np.sqrt(np.maximum(variance, 1e-12 * (missed**2).mean() + 1e-300))


def _pattern(rows: Rows, entry: _Entry, outcomes: np.ndarray, label: Any) -> Pattern:
    """`outcomes` are those of the last rows. There is no `label` for a numeric target."""
    has, could_have = entry.has[-len(outcomes) :], entry.could_have[-len(outcomes) :]
    own, others = outcomes[has], outcomes[could_have & ~has]
    elements = tuple((rows.tokens or [])[code] for code in entry.elements)
    names = list(map(repr, elements))
    words, otherwise = WORDS[entry.kind]
    subject = words.format(*names, all=" ".join(names), place=entry.place)
    subject += f" (category {entry.field + 1} of an element)" if rows.widths[0] > 1 else ""
    if label is None:
        figures = f"a mean of {figure(own.mean())} in {len(own):,} test rows, against {figure(others.mean())} in"
    else:
        figures = f"label {str(label)!r} in {own.mean():.0%} of {len(own):,} test rows, against {others.mean():.0%} of"
    return Pattern(
        elements=elements,
        label=float(own.mean()) if label is None else label,
        kind=entry.kind,
        place=entry.place if entry.kind == "place" else None,
        field=entry.field,
        rows=len(own),
        rate=float(own.mean()),
        other_rows=len(others),
        other_rate=float(others.mean()),
        text=f"{subject}: {figures} {len(others):,} {otherwise}",
    )
