"""From a candidate's predictions to what a metric reads, by two numbers that are chosen on validation rows."""

from typing import NamedTuple

import numpy as np

from permlab.scoring.metrics import LOG_LOSS, Scorer

# Inverse temperatures. Near 0, little but the classes' shares is left.
_SHARPNESSES = (1.0, 0.85, 1.2, 0.7, 1.5, 0.5, 2.0, 0.35, 3.0, 0.2, 5.0, 0.1, 0.02)
_SMOOTHING = 0.01  # a forest gives probabilities of exactly 0, which no temperature could mend
_MOST_PROBABILITIES = 100_000  # by which a temperature is chosen


class Predictions(NamedTuple):
    values: np.ndarray  # (rows, classes) of uncalibrated probabilities, or (rows,) of numbers or ranks
    class_counts: np.ndarray = np.empty(0)  # in the rows that it learned from

    @property
    def shares(self) -> np.ndarray:
        return (self.class_counts + 0.5) / (self.class_counts + 0.5).sum()

    def take(self, rows: np.ndarray | slice) -> "Predictions":
        return self._replace(values=self.values[rows])


class Calibration(NamedTuple):
    sharpness: float = 1.0
    prior_correction: float = 0.0  # the power of its share that each class's probability is divided by


def calibrated(predictions: Predictions, sharpness: float) -> np.ndarray:
    """Temperature scaling about the classes' shares. No probability is surer than so many training rows can show."""
    return _calibrated(predictions, np.array([sharpness]))[0].T


def _calibrated(predictions: Predictions, sharpnesses: np.ndarray) -> np.ndarray:
    """(sharpnesses, classes, rows), in the precision of `sharpnesses`."""
    shares = predictions.shares[:, None].astype(sharpnesses.dtype)
    doubt = 1 / (int(predictions.class_counts.sum()) + 2)
    logits = np.log(np.ascontiguousarray(predictions.values.T, sharpnesses.dtype) / shares + _SMOOTHING)
    odds = shares * np.exp(sharpnesses[:, None, None] * (logits - logits.max(0)))
    return odds * ((1 - doubt) / odds.sum(1, keepdims=True)) + doubt * shares


def answers_for(
    scorer: Scorer, predictions: Predictions, calibration: Calibration, targets: np.ndarray | None = None
) -> np.ndarray:
    """What the scorer reads. `targets` are needed for the true class's probability or rank."""
    if predictions.values.ndim == 1:
        return predictions.values
    if scorer.reads == "class":
        return (predictions.values / predictions.shares**calibration.prior_correction).argmax(1)
    probabilities = calibrated(predictions, calibration.sharpness)
    if scorer.reads == "probabilities":
        return probabilities
    of_target = probabilities[np.arange(len(probabilities)), targets]
    return (probabilities >= of_target[:, None]).sum(1) if scorer.reads == "rank" else of_target


def validation_scores(scorer: Scorer, predictions: Predictions, targets: np.ndarray) -> np.ndarray:
    """Scores with higher being better: for each sharpness if it is the log loss, and else for each prior correction."""
    if scorer != LOG_LOSS:
        calibrations = [Calibration(prior_correction=each) for each in scorer.prior_corrections]
        answers = [answers_for(scorer, predictions, each, targets) for each in calibrations]
        return np.array([scorer.sign * scorer.score(each, targets) for each in answers])
    few = slice(None, None, 1 + predictions.values.size // _MOST_PROBABILITIES)
    probabilities = _calibrated(predictions.take(few), np.array(_SHARPNESSES, np.float32))
    return np.log2(probabilities[:, targets[few], np.arange(probabilities.shape[2])]).mean(1, dtype=np.float64)


def best_calibration(scorer: Scorer, scores: dict[Scorer, np.ndarray]) -> Calibration:
    """From one candidate's `validation_scores` by this scorer and, if it gives probabilities, by the log loss."""
    sharpness = _SHARPNESSES[scores[LOG_LOSS].argmax()] if LOG_LOSS in scores else 1.0
    return Calibration(sharpness, 0.0 if scorer == LOG_LOSS else scorer.prior_corrections[scores[scorer].argmax()])
