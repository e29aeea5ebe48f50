"""From a learner's outputs to the answers that a metric reads, by two numbers that are fitted on held-out rows."""

from typing import NamedTuple

import numpy as np

from permlab.scoring.metrics import LOG_LOSS, Scorer

# Powers of how far the chances lie from the classes' shares. Near 0 little but the shares is left.
_STRENGTHS = (1.0, 0.85, 1.2, 0.7, 1.5, 0.5, 2.0, 0.35, 3.0, 0.2, 5.0, 0.1, 0.02)
_SMOOTHING = 0.01  # a forest gives chances of exactly 0, which no power could mend
_MOST_CHANCES = 100_000  # by which a strength is fitted


class Outputs(NamedTuple):
    values: np.ndarray  # (rows, classes) of chances as the learner gives them, or (rows,) of amounts
    counts: np.ndarray  # of each class in the rows that it learned from

    @property
    def shares(self) -> np.ndarray:
        return (self.counts + 0.5) / (self.counts + 0.5).sum()

    def take(self, rows: np.ndarray | slice) -> "Outputs":
        return self._replace(values=self.values[rows])


class Tuning(NamedTuple):
    strength: float = 1.0
    leaning: float = 0.0


def calibrated(outputs: Outputs, strength: float) -> np.ndarray:
    """Temperature scaling about the classes' shares. No chance is left surer than so many training rows can show."""
    return _calibrated(outputs, np.array([strength]))[0].T


def _calibrated(outputs: Outputs, strengths: np.ndarray) -> np.ndarray:
    """(strengths, classes, rows), in the precision of `strengths`."""
    shares, doubt = outputs.shares[:, None].astype(strengths.dtype), 1 / (int(outputs.counts.sum()) + 2)
    evidence = np.log(np.ascontiguousarray(outputs.values.T, strengths.dtype) / shares + _SMOOTHING)
    odds = shares * np.exp(strengths[:, None, None] * (evidence - evidence.max(0)))
    return odds * ((1 - doubt) / odds.sum(1, keepdims=True)) + doubt * shares


def answers_for(scorer: Scorer, outputs: Outputs, tuning: Tuning, targets: np.ndarray | None = None) -> np.ndarray:
    """`targets` are needed for the true class's chance or rank."""
    if scorer.reads == "value":
        return outputs.values
    if scorer.reads == "class":
        return (outputs.values / outputs.shares**tuning.leaning).argmax(1)
    chances = calibrated(outputs, tuning.strength)
    if scorer.reads == "probabilities":
        return chances
    own = chances[np.arange(len(chances)), targets]
    return (chances >= own[:, None]).sum(1) if scorer.reads == "rank" else own


def merits_of(scorer: Scorer, outputs: Outputs, targets: np.ndarray) -> np.ndarray:
    """The score, with higher being better, for each strength if it is the log loss, and else for each leaning."""
    if scorer != LOG_LOSS:
        answers = (answers_for(scorer, outputs, Tuning(leaning=each), targets) for each in scorer.prior_corrections)
        return np.array([scorer.sign * scorer.score(each, targets) for each in answers])
    few = slice(None, None, 1 + outputs.values.size // _MOST_CHANCES)
    chances = _calibrated(outputs.take(few), np.array(_STRENGTHS, np.float32))
    return np.log2(chances[:, targets[few], np.arange(chances.shape[2])]).mean(1, dtype=np.float64)


def best_tuning(scorer: Scorer, merits: dict[Scorer, np.ndarray]) -> Tuning:
    """From one learner's `merits_of` by this scorer and, for classes, by the log loss."""
    strength = _STRENGTHS[merits[LOG_LOSS].argmax()] if scorer.has_classes else 1.0
    return Tuning(strength, 0.0 if scorer == LOG_LOSS else scorer.prior_corrections[merits[scorer].argmax()])
