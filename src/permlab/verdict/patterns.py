"""Find ordered patterns of tokens that explain the blind learner's errors.

Patterns are discovered on one set of rows, and then confirmed and measured on another.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from permlab.data.holdouts import Split
from permlab.data.rows import Rows
from permlab.phrases import figure
from permlab.seeds import derive_seed
from permlab.verdict.calibration import calibrated
from permlab.verdict.fitting import LearnerFamily
from permlab.verdict.selection import TEST_ONLY, BestCandidate
from permlab.verdict.threads import in_threads
from permlab.verdict.tokens import MAX_POSITIONS, dense_ranks, find_occurrences, ordered_pairs

_DISCOVERY_FOLDS = 3  # the other folds confirm a pattern, unless there is a fixed test set
_MAX_ROWS = 6000  # for discovery, and again for confirmation
_MAX_ELEMENTS = 200_000  # for discovery, and again for confirmation
_MAX_CLASSES = 20
_MAX_RUN_LENGTH = 4
_SHORTLIST_SIZE = 60  # patterns of each kind
_MIN_ROWS = 10  # with a pattern, and again without it
_MAX_PATTERNS = 5
_Z_TO_DISCOVER = 3.0
_Z_TO_CONFIRM = 2.33  # one pattern in a hundred reaches this by chance
# For each kind: the pattern in words, and words for the rows that hold its tokens without the pattern.
_WORDING = {
    "before": ("{0} before {1}", "the other way round"),
    "first_before": ("the first {0} before the first {1}", "the other way round"),
    "start": ("{0} at the start", "that hold it elsewhere"),
    "end": ("{0} at the end", "that hold it elsewhere"),
    "place": ("{0} at position {position}", "that hold it elsewhere"),
    "run": ("{all} in a row", "that hold them in another arrangement"),
}


@dataclass(frozen=True, kw_only=True)
class Pattern:
    """An arrangement of tokens that is associated with the label.

    The figures compare two sets of test rows. Both hold all of the pattern's tokens, and only one has them arranged as
    the pattern says. The pattern was discovered on other rows.

    Attributes:
        elements: The tokens, in the pattern's order.
        label: The class that the pattern makes more likely. For regression, the mean target of the rows that have it.
        kind: "before" (at any distance), "first_before" (by first occurrence), "start", "end", "place" (at a fixed
            position) or "run" (two to four adjacent tokens).
        place: The position, counted from 0, if `kind` is "place". Otherwise None.
        field: Which categorical column of an element the tokens are from, counted from 0.
        rows: The number of test rows that have the pattern.
        rate: The share of those rows that have `label`. For regression, their mean target.
        other_rows: The number of test rows that hold the tokens without the pattern.
        other_rate: The same as `rate`, for those rows.
        text: The pattern and its figures as a sentence.

    Example:
        >>> answer.patterns[0].text
        "'scan' before 'drug': label 'ill' in 31% of 204 test rows, against 5% of 196 the other way round"
    """

    elements: tuple[str, ...]
    label: Any
    kind: str
    place: int | None
    field: int
    rows: int
    rate: float
    other_rows: int
    other_rate: float
    text: str


class _PatternTable(NamedTuple):
    """All the patterns of one kind and length that occur in some rows."""

    kind: str
    present: sparse.csc_array  # (rows, patterns)
    tokens: np.ndarray  # (patterns, length)
    positions: np.ndarray  # (patterns,), and meaningful only for the kind "place"


class _Hypothesis(NamedTuple):
    """A shortlisted pattern."""

    kind: str
    field: int
    tokens: np.ndarray
    position: int
    present: np.ndarray  # whether each row has the pattern
    possible: np.ndarray  # whether each row holds its tokens, in any arrangement
    ambiguity: float  # the share of those rows with extra copies of a token, which make a pattern hard to read


def find_patterns(learners: LearnerFamily, blind: BestCandidate) -> list[Pattern]:
    """Return the patterns that best explain the residuals of the best blind learner, strongest first."""
    if learners.sample.rows.codes is None:
        return []
    discovery, test = _discovery_and_test_rows(learners)
    folds = learners.folds.fold_of_row[discovery] % _DISCOVERY_FOLDS
    if len(np.unique(folds)) < 2 or not len(test):
        return []
    rows = learners.sample.rows.take(np.concatenate([discovery, test]))
    in_discovery = slice(len(discovery))
    in_test = slice(len(discovery), None)

    outcomes = rows.targets[:, None]
    predictions = _out_of_fold_predictions(learners, blind, discovery, folds, test)
    labels: list[Any] = [None]  # one for each column of `outcomes`
    if learners.n_classes:
        classes = _classes_to_explain(rows.targets[in_discovery])
        labels = [learners.sample.labels[each] for each in classes]
        outcomes = 1.0 * (outcomes == classes)
        predictions = predictions[:, classes]
    residuals = outcomes - predictions

    hypotheses: list[_Hypothesis] = []
    for field in range(rows.widths[0]):
        hypotheses += _shortlist(rows, field, residuals[in_discovery])
    if not hypotheses:
        return []
    present = np.array([each.present for each in hypotheses])
    possible = np.array([each.possible for each in hypotheses])
    # Among equally good patterns, such as one and its mirror image, this prefers the one that is easiest to read.
    readability = 1 - 0.01 * np.array([[each.ambiguity] for each in hypotheses])

    patterns = []
    for _ in range(_MAX_PATTERNS):
        effects, z_scores = _contrasts(present[:, in_discovery], possible[:, in_discovery], residuals[in_discovery])
        z_scores = readability * (z_scores if learners.n_classes else np.abs(z_scores))
        column, best = np.argwhere(z_scores.max() - 1e-6 <= z_scores.T)[0]  # a tie goes to the first class and kind
        if z_scores[best, column] < _Z_TO_DISCOVER:
            break
        # The outcomes must confirm it as well as the residuals, since the figures that are shown are outcomes.
        masks = present[[best], in_test], possible[[best], in_test]
        test_z_scores = (_contrasts(*masks, values[in_test])[1][0, column] for values in (residuals, outcomes))
        if all(z * np.sign(effects[best, column]) > _Z_TO_CONFIRM for z in test_z_scores):
            patterns.append(_measured(hypotheses[best], rows, outcomes[in_test, column], labels[column]))

        # Remove this pattern's effect, so that the next one must explain something new.
        share = present[best, in_discovery].sum() / possible[best, in_discovery].sum()
        residuals = residuals - np.outer(present[best] - share * possible[best], effects[best])
        present[(present == present[best]).all(1)] = False
    return patterns


def _discovery_and_test_rows(learners: LearnerFamily) -> tuple[np.ndarray, np.ndarray]:
    folds = learners.folds.fold_of_row
    is_test = folds == TEST_ONLY if TEST_ONLY in folds else folds >= _DISCOVERY_FOLDS
    limit = int(np.clip(_MAX_ELEMENTS / learners.rows.lengths.mean(), 500, _MAX_ROWS))
    rng = np.random.default_rng(derive_seed(learners.seed, "patterns"))
    discovery, test = (rng.permutation(np.flatnonzero(mask))[:limit] for mask in (~is_test, is_test))
    return discovery, test


def _classes_to_explain(targets: np.ndarray) -> np.ndarray:
    """Return the most common classes, with those of most interest first: clearly rarer ones, and then later ones.

    So with balanced labels 0 and 1, a pattern is described by its effect on 1.
    """
    counts = np.bincount(targets)
    classes = (-counts).argsort(kind="stable")[: min(_MAX_CLASSES, np.count_nonzero(counts))]
    is_common = counts[classes] > 0.8 * counts[classes].mean()
    return classes[np.lexsort((-classes, is_common))]


def _out_of_fold_predictions(
    learners: LearnerFamily, best: BestCandidate, discovery: np.ndarray, folds: np.ndarray, test: np.ndarray
) -> np.ndarray:
    """Predict each discovery row from the other discovery folds, and then each test row by the mean of those fits."""

    def holding_out(fold: int) -> list[np.ndarray]:
        split = Split(discovery[folds != fold], np.concatenate([discovery[folds == fold], test]))
        ((_, predictions),) = learners.predict([best.candidate], split)
        return np.split(calibrated(predictions, best.calibration).reshape(len(split.held_out), -1), [-len(test)])

    on_discovery, on_test = zip(*in_threads(holding_out, np.unique(folds).tolist(), learners.fit_size), strict=True)
    original_order = folds.argsort(kind="stable").argsort()
    return np.concatenate([np.concatenate(on_discovery)[original_order], np.mean(on_test, axis=0)])


def _shortlist(rows: Rows, field: int, residuals: np.ndarray) -> Iterator[_Hypothesis]:
    """Yield the patterns of each kind that correlate most with the residuals, which are those of the first rows."""
    codes = np.asarray(rows.codes)[:, field]
    n_discovery = len(residuals)
    token_counts = sparse.csc_array((np.ones(len(codes), np.int32), (rows.owner, codes)))
    standardised = (residuals - residuals.mean(0)) / np.maximum(residuals.std(0), 1e-12)
    for kind, present, tokens, positions in _all_patterns(Rows(rows.lengths, codes[:, None])):
        in_discovery = present[:n_discovery]
        support = in_discovery.sum(0)
        common = np.flatnonzero(support >= _MIN_ROWS)
        variances = support[common] * (1 - support[common] / (n_discovery + 1))
        z_scores = np.abs(in_discovery[:, common].T @ standardised).max(1) / np.sqrt(variances)
        best = common[(-z_scores).argsort(kind="stable")[:_SHORTLIST_SIZE]]

        tokens = tokens[best]
        counts = token_counts[:, tokens.ravel()].toarray().reshape(len(rows), *tokens.shape)
        needed = (tokens[:, :, None] == tokens[:, None]).sum(2)  # a pattern may use a token twice
        possible = (counts >= needed).all(2).T
        ambiguity = ((counts > needed).any(2).T & possible).sum(1) / possible.sum(1)
        is_present = present[:, best].toarray().T > 0
        yield from map(
            partial(_Hypothesis, kind, field), tokens, positions[best].tolist(), is_present, possible, ambiguity
        )


def _all_patterns(rows: Rows) -> Iterator[_PatternTable]:
    """Yield every pattern that occurs in rows with a single field. The kinds come in order of preference."""
    codes = np.asarray(rows.codes, np.int64)[:, 0]
    n_rows = len(rows)

    def table(kind: str, owners: np.ndarray, *parts: np.ndarray) -> _PatternTable:
        """Group occurrences into patterns. Each has a row in `owners`, and a token or a position in each part."""
        keys = np.zeros(len(owners), np.int64)
        for part in parts:  # renumbering after each part keeps the keys from overflowing
            keys = dense_ranks(keys * (part.max(initial=0) + 1) + part).astype(np.int64)
        example = np.zeros(keys.max(initial=-1) + 1, np.int64)
        example[keys] = np.arange(len(keys))
        present = sparse.csc_array((np.ones(len(keys), np.float32), (owners, keys)), (n_rows, len(example))).sign()
        columns = np.column_stack([part[example] for part in parts])
        return _PatternTable(kind, present, columns[:, :1] if kind == "place" else columns, columns[:, -1])

    occurrences = find_occurrences(rows, n_rows)
    row, _, first, last = occurrences
    tokens = codes[rows.starts[row] + first]
    earlier, later = ordered_pairs(occurrences, n_rows)
    interleaved = first[later] < last[earlier]  # each of the two tokens then occurs before the other
    one = np.concatenate([earlier, later[interleaved]])
    other = np.concatenate([later, earlier[interleaved]])
    yield table("before", row[one], tokens[one], tokens[other])
    if interleaved.any():
        yield table("first_before", row[earlier], tokens[earlier], tokens[later])
    yield table("start", np.arange(n_rows), codes[rows.starts])
    yield table("end", np.arange(n_rows), codes[rows.lasts])
    is_near = rows.place < MAX_POSITIONS
    yield table("place", rows.owner[is_near], codes[is_near], rows.place[is_near])
    for length in range(2, _MAX_RUN_LENGTH + 1):
        starts = np.flatnonzero(rows.place + length <= rows.lengths[rows.owner])
        yield table("run", rows.owner[starts], *(codes[starts + step] for step in range(length)))


def locate_pattern(kind: str, tokens: list[int], position: int | None, codes: np.ndarray) -> list[int]:
    """Return the positions at which one row has a pattern, or an empty list if it does not have it."""
    if kind in ("before", "first_before"):
        earlier, later = (np.flatnonzero(codes == token).tolist() for token in tokens)
        for end in later[:1] if kind == "first_before" else later:
            if earlier and earlier[0] < end:
                return [earlier[0], end]
        return []
    for start in {"start": [0], "end": [len(codes) - 1], "place": [position or 0], "run": range(len(codes))}[kind]:
        end = start + len(tokens)
        if codes[start:end].tolist() == tokens:
            return list(range(start, end))
    return []


def _contrasts(present: np.ndarray, possible: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compare the mean of `values` in the rows that have each pattern with that in the other rows that could have it.

    Returns:
        The differences of the means and their z-scores, each with shape (patterns, columns of `values`). The z-score
        is 0 if either set of rows is too small.
    """
    n_with = present.sum(1, keepdims=True)
    n_without = (possible & ~present).sum(1, keepdims=True)
    has_enough_rows = np.minimum(n_with, n_without) >= _MIN_ROWS
    n_with = n_with.clip(1)
    n_without = n_without.clip(1)
    squares = values**2
    powers = np.hstack([values, squares])
    sums_with = present @ powers
    sums = possible @ powers

    def mean_and_variance(sums: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, mean_square = np.hsplit(sums / count, 2)
        return mean, mean_square - mean**2

    mean_with, variance_with = mean_and_variance(sums_with, n_with)
    mean_without, variance_without = mean_and_variance(sums - sums_with, n_without)
    _, pooled_variance = mean_and_variance(sums, n_with + n_without)
    # Take the larger of Student's and Welch's variances, since a few high-risk rows vary far more than the others.
    student = pooled_variance * (1 / n_with + 1 / n_without)
    welch = variance_with / n_with + variance_without / n_without
    variance = np.maximum(student, welch).clip(1e-12 * squares.mean() + 1e-300)
    difference = mean_with - mean_without
    return difference, has_enough_rows * difference / np.sqrt(variance)


def _measured(hypothesis: _Hypothesis, rows: Rows, outcomes: np.ndarray, label: Any) -> Pattern:
    """Measure a pattern on the test rows, which come last and have these `outcomes`. `label` is None for regression."""
    kind, field, tokens, position, present, possible, _ = hypothesis
    in_test = slice(-len(outcomes), None)
    with_pattern = outcomes[present[in_test]]
    without = outcomes[(possible & ~present)[in_test]]
    rate = float(with_pattern.mean())
    other_rate = float(without.mean())

    elements = tuple((rows.tokens or [])[code] for code in tokens)
    quoted = list(map(repr, elements))
    template, otherwise = _WORDING[kind]
    subject = template.format(*quoted, all=" ".join(quoted), position=position)
    if rows.widths[0] > 1:
        subject += f" (in categorical column {field + 1})"
    if label is None:
        label = rate
        figures = f"a mean of {figure(rate)} in {len(with_pattern):,} test rows, against {figure(other_rate)} in"
    else:
        figures = f"label {str(label)!r} in {rate:.0%} of {len(with_pattern):,} test rows, against {other_rate:.0%} of"
    return Pattern(
        elements=elements,
        label=label,
        kind=kind,
        place=position if kind == "place" else None,
        field=field,
        rows=len(with_pattern),
        rate=rate,
        other_rows=len(without),
        other_rate=other_rate,
        text=f"{subject}: {figures} {len(without):,} {otherwise}",
    )
