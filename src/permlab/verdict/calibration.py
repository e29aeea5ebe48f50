"""Calibrate a candidate's probabilities on validation rows, and convert its predictions to the input of a metric."""

from typing import NamedTuple

import numpy as np

from permlab.scoring.metrics import LOG_LOSS, Scorer

# Near 0, the probabilities shrink to the class priors. The first value wins a tie.
_INVERSE_TEMPERATURES = (1.0, 0.85, 1.2, 0.7, 1.5, 0.5, 2.0, 0.35, 3.0, 0.2, 5.0, 0.1, 0.02)
_SMOOTHING = 0.01  # a forest gives probabilities of exactly 0, which no temperature can change
_MAX_PROBABILITIES = 100_000  # used to choose a temperature


class RawPredictions(NamedTuple):
    """A candidate's raw output.

    Attributes:
        values: Uncalibrated probabilities with shape (rows, classes), or a number or a rank for each row.
        class_counts: How often each class occurs in the training rows. Empty for regression and ranking.
    """

    values: np.ndarray
    class_counts: np.ndarray = np.empty(0)

    @property
    def priors(self) -> np.ndarray:
        smoothed = self.class_counts + 0.5
        return smoothed / smoothed.sum()

    def take(self, rows: np.ndarray | slice) -> "RawPredictions":
        return self._replace(values=self.values[rows])


class Calibration(NamedTuple):
    """The two numbers that are tuned on validation rows.

    Attributes:
        inverse_temperature: Values above 1 sharpen the probabilities, and values below 1 soften them.
        prior_correction: A class is predicted after dividing each probability by its prior to this power. Values
            above 0 favour rare classes.
    """

    inverse_temperature: float = 1.0
    prior_correction: float = 0.0


def calibrated(predictions: RawPredictions, calibration: Calibration) -> np.ndarray:
    """Return calibrated probabilities with shape (rows, classes). Numbers and ranks are returned unchanged."""
    if predictions.values.ndim == 1:
        return predictions.values
    return _temperature_scaled(predictions, np.array([calibration.inverse_temperature]))[0].T


def _temperature_scaled(predictions: RawPredictions, inverse_temperatures: np.ndarray) -> np.ndarray:
    """Scale the probabilities relative to the priors. The result has shape (temperatures, classes, rows)."""
    dtype = inverse_temperatures.dtype
    priors = predictions.priors[:, None].astype(dtype)
    logits = np.log(np.ascontiguousarray(predictions.values.T, dtype) / priors + _SMOOTHING)
    odds = priors * np.exp(inverse_temperatures[:, None, None] * (logits - logits.max(0)))
    # Mixing in the priors keeps a probability from being more certain than this many training rows can show.
    prior_weight = 1 / (int(predictions.class_counts.sum()) + 2)
    return odds * ((1 - prior_weight) / odds.sum(1, keepdims=True)) + prior_weight * priors


def metric_inputs(
    scorer: Scorer, predictions: RawPredictions, calibration: Calibration, targets: np.ndarray | None = None
) -> np.ndarray:
    """Convert predictions to what `scorer.reads` names. The true class's probability and rank need `targets`."""
    if scorer.reads == "class":
        return (predictions.values / predictions.priors**calibration.prior_correction).argmax(1)
    outputs = calibrated(predictions, calibration)
    if outputs.ndim == 1 or scorer.reads == "probabilities":
        return outputs
    true_probability = outputs[np.arange(len(outputs)), targets]
    if scorer.reads == "rank":
        return (outputs >= true_probability[:, None]).sum(1)
    return true_probability


def validation_scores(scorer: Scorer, predictions: RawPredictions, targets: np.ndarray) -> np.ndarray:
    """Return a score, where higher is better, for each calibration that the metric tunes.

    The log loss tunes the temperature, and every other metric tunes the prior correction.
    """
    if scorer == LOG_LOSS:
        sample = slice(None, None, 1 + predictions.values.size // _MAX_PROBABILITIES)
        targets = targets[sample]
        probabilities = _temperature_scaled(predictions.take(sample), np.array(_INVERSE_TEMPERATURES, np.float32))
        return np.log2(probabilities[:, targets, np.arange(len(targets))]).mean(1, dtype=np.float64)
    scores = []
    for correction in scorer.prior_corrections:
        inputs = metric_inputs(scorer, predictions, Calibration(prior_correction=correction), targets)
        scores.append(scorer.score(inputs, targets))
    return scorer.sign * np.array(scores)


def best_calibration(scorer: Scorer, scores: dict[Scorer, np.ndarray]) -> Calibration:
    """Choose a calibration from one candidate's `validation_scores`, by this scorer and by the log loss."""
    inverse_temperature = _INVERSE_TEMPERATURES[scores[LOG_LOSS].argmax()] if LOG_LOSS in scores else 1.0
    prior_correction = 0.0 if scorer == LOG_LOSS else scorer.prior_corrections[scores[scorer].argmax()]
    return Calibration(inverse_temperature, prior_correction)
