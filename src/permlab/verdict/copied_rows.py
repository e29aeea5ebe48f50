"""What a verdict does about test rows that have copies, or near-copies, among the training rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from permlab.data.rows import Rows, numbered
from permlab.data.splits.grouping import FEWEST_GROUPS
from permlab.data.splits.holdouts import Holdout
from permlab.data.splits.stratified import TRAINING, copied_test_rows
from permlab.scoring.intervals import PairedTest, effective_count
from permlab.verdict.comparison import AWARE, BASELINE, BLIND, Comparison, NoVerdictError

_FEWEST_NEW = 0.2  # of the test rows; fewer may be just those whose near-copies were missed


def check_gain_on_new_rows(comparison: Comparison, holdout: Holdout, tested: np.ndarray) -> None:
    """Raise NoVerdictError if half the gain goes, and the rest is not clear, on the test rows that are really new.

    This can happen in the user's own split, which is kept as it is. A blind side that learned near-copies by heart is
    too sure of new rows, so the gain must also hold over the baseline.
    """
    training = np.delete(np.arange(len(holdout.groups)), tested)
    if not (holdout.found_relatives and len(training)):
        return
    is_new = ~holdout.found_relatives.among(tested, training)
    if is_new.all():
        return
    groups, weights = comparison.paired_test.groups, comparison.paired_test.weights
    if is_new.mean() >= _FEWEST_NEW and effective_count(groups[is_new]) >= FEWEST_GROUPS:
        on_new_rows = Comparison(
            PairedTest(comparison.scorer, groups[is_new], None if weights is None else weights[is_new]),
            {role: replace(scores, test=scores.test[:, is_new]) for role, scores in comparison.best.items()},
        )
        gains = (on_new_rows.gain(over=role) for role in (BLIND, BASELINE))
        if all(gain.low > 0 or gain.mean >= comparison.gain().mean / 2 for gain in gains):
            return
    raise NoVerdictError(
        "the gain rests on test rows that overlap or nearly copy training rows. In place of this split, set "
        "task.group or task.holdout=latest."
    )


def cautions_about_copies(comparison: Comparison, rows: Rows, tested: np.ndarray) -> Iterator[str]:
    copies = rows.copies()
    if numbered(zip(copies, rows.groups, strict=True)).max() - copies.max() > len(copies) / 10:
        yield "Many rows have copies on both sides of the split, so the scores hold for data that repeat as these do."
    if rows.sides.max() == TRAINING:
        return
    is_new = ~copied_test_rows(rows, np.isin(np.arange(len(rows)), tested))[tested]
    if is_new.any() and not is_new.all():
        targets = rows.targets[tested][is_new]
        predictions = (np.asarray(comparison.best[role].predictions)[is_new] for role in (BLIND, AWARE))
        blind, aware = (comparison.scorer.score(each, targets) for each in predictions)
        if np.isfinite(blind):
            yield (
                f"On the {is_new.sum():,} test rows that have no copy in training, the scores are {blind:.3f} "
                f"blind and {aware:.3f} with order."
            )
