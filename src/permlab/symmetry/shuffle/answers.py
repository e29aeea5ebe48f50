"""Turn a model's raw outputs into answers that can be compared with the labels, and into probabilities."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax

from permlab.errors import SettingError
from permlab.symmetry.adapters import Adapter

Translation = dict[Any, Any]  # from what the model answers to the labels of y


class AnswerDecoder(NamedTuple):
    """How to read the outputs of a classifier or a regressor. Its methods take outputs with any leading axes.

    Attributes:
        note: A sentence that tells the user how the outputs were read.
        has_classes: False for a regressor.
        classes: For scores, the label of each. For a single score, the labels below and above the threshold.
        scale: For scores, what they are: "probabilities", "logits", or "scores" that only rank the classes.
        threshold: For a single score, the value above which the answer is the second class.
        ends_with_prediction: Whether the scores are followed by the index of the class that the model predicts.
        translation: For a model that returns labels, how to turn them into those of `y`.
    """

    note: str
    has_classes: bool = True
    classes: Sequence[Any] = ()
    scale: str | None = None
    threshold: float | None = None
    ends_with_prediction: bool = False
    translation: Translation | None = None

    def answers(self, outputs: np.ndarray) -> np.ndarray:
        """Return the predicted labels or values."""
        if self.translation:
            return np.frompyfunc(partial(_translated, self.translation), 1, 1)(outputs)
        if self.scale is None:
            return outputs
        if self.threshold is not None:
            indices = outputs > self.threshold
        elif self.ends_with_prediction:
            indices = outputs[..., -1]
        else:
            indices = outputs.argmax(-1)
        return np.array(self.classes)[indices.astype(int)]

    def log_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Return the log-probabilities, with the classes on the last axis."""
        are_probabilities = self.scale == "probabilities"
        if self.threshold is None:
            scores = outputs[..., : len(self.classes)]
        else:
            scores = np.stack([1 - outputs if are_probabilities else 0 * outputs, outputs], -1)
        return np.log(scores.clip(1e-300)) if are_probabilities else log_softmax(scores.astype(float), -1)


def decoder_for(
    outputs: np.ndarray,
    labels: np.ndarray | None,
    adapter: Adapter,
    output: str | None,
    classes: Any,
    threshold: float | None,
) -> AnswerDecoder:
    """Decide how to read the model's `outputs`, which are those for the rows in their given order.

    `output`, `classes` and `threshold` are the options of `shuffle_test`. If `output` is None, the labels and the
    outputs decide between "classes" and "value".
    """
    classes = adapter.classes if classes is None else np.asarray(classes).tolist()
    is_single = outputs.ndim == 1
    is_one_number = is_single and _are_numbers(outputs) and (labels is None or _are_numbers(labels))
    has_fractions = outputs.dtype.kind == "f" and not are_whole(outputs)
    two_classes = _two_classes(outputs, labels, classes)
    if threshold is not None and not (is_single and outputs.dtype.kind in "iuf"):
        raise SettingError("threshold= is for a model that returns one score a row, to decide between two classes.")

    has_fractional_labels = labels is not None and not are_whole(labels)
    looks_like_regression = is_one_number and (has_fractional_labels or (has_fractions and not two_classes))
    if output == "value" or (output is None and looks_like_regression):
        if not is_one_number:
            raise SettingError('output="value" needs one number for each row, both from predict and in y.')
        return AnswerDecoder("Outputs were read as values.", has_classes=False)

    if labels is not None:
        _refuse_other_coding(classes or (outputs.tolist() if is_single else ()), labels)
    if not is_single:
        return _class_scores_decoder(outputs, labels, classes, adapter.gives)
    are_scores = has_fractions and (labels is None or not np.isin(outputs, labels).all())
    if are_scores or threshold is not None:
        return _single_score_decoder(outputs, labels, two_classes, threshold)
    hint = ' If they are values, pass output="value".' if is_one_number else ""
    translation = None if labels is None else _translation_of(outputs, labels, classes)
    return AnswerDecoder(f"Outputs were read as labels.{hint}", translation=translation)


def _class_scores_decoder(
    outputs: np.ndarray, labels: np.ndarray | None, classes: Sequence[Any] | None, gives: str | None
) -> AnswerDecoder:
    ends_with_prediction = gives == "choices"
    scores = outputs[:, :-1] if ends_with_prediction else outputs
    count = scores.shape[1]
    if classes is not None and len(classes) != count:
        raise SettingError(
            f"predict returns {count} scores a row, but there are {len(classes)} classes: {_listed(classes)}."
        )
    if labels is not None:
        classes = _labels_of_scores(scores, labels, classes)
    scale = "logits" if gives == "logits" else scale_of(scores)
    note = f"Outputs were read as {scale} for {count} classes."
    return AnswerDecoder(note, classes=classes or range(count), scale=scale, ends_with_prediction=ends_with_prediction)


def _single_score_decoder(
    outputs: np.ndarray, labels: np.ndarray | None, classes: Sequence[Any] | None, threshold: float | None
) -> AnswerDecoder:
    if classes is None:
        raise SettingError(
            "predict returns one score for each row. Name the classes for low and for high scores, in that order, with "
            "classes=."
        )
    are_probabilities = _lie_between_0_and_1(outputs) and threshold != 0
    if threshold is None:
        # A regression on labels of 0 and 1 can leave that range, and is still cut at 0.5.
        fits_0_and_1 = labels is not None and classes == (0, 1) and ((outputs - labels) ** 2).mean() < labels.var()
        threshold = 0.5 if are_probabilities or fits_0_and_1 else 0.0
    note = f'Outputs above threshold={threshold} were read as {classes[1]!r}. If they are values, pass output="value".'
    scale = "probabilities" if are_probabilities else "scores"
    return AnswerDecoder(note, classes=classes, scale=scale, threshold=threshold)


def _are_numbers(values: np.ndarray) -> bool:
    return values.dtype.kind in "biuf"


def are_whole(values: np.ndarray) -> bool:
    """Return True for whole numbers of any numeric type."""
    return _are_numbers(values) and np.array_equal(values, np.trunc(values))


def _lie_between_0_and_1(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool(values.min() >= 0 and values.max() <= 1)


def _sum_to_one(scores: np.ndarray) -> bool:
    return np.allclose(scores.sum(1), 1, atol=0.01)


def scale_of(scores: np.ndarray) -> str:
    """Return "logits" for log-probabilities (rows, classes), "probabilities" for those, and otherwise "scores"."""
    if _sum_to_one(np.exp(scores.clip(max=1))):
        return "logits"
    return "probabilities" if _lie_between_0_and_1(scores) and _sum_to_one(scores) else "scores"


def _two_classes(outputs: np.ndarray, labels: np.ndarray | None, classes: Sequence[Any] | None) -> Sequence[Any] | None:
    """Return the two classes that a single score would decide between, or None if there is no such pair."""
    known = set()
    candidates: list[Sequence[Any]] = [classes or ()]
    if labels is not None:
        known = set(labels.tolist())
        candidates += [(0, 1), (-1, 1)]
        if are_whole(labels) and _lie_between_0_and_1(outputs):
            candidates.append(sorted(known))
    return next((pair for pair in candidates if len(pair) == 2 and known <= set(pair)), None)


def _refuse_other_coding(answers: Sequence[Any], labels: np.ndarray) -> None:
    """Refuse two classes that the model and `y` number differently, such as 0 and 1 against −1 and 1."""
    answered = set(answers)
    known = set(labels.tolist())
    if len(answered) == len(known) == 2 and len(answered & known) == 1 and labels.dtype.kind != "U":
        raise SettingError(
            f"predict answers {sorted(answered)}, but y holds {sorted(known)}. Use the same labels in both."
        )


def _labels_of_scores(scores: np.ndarray, labels: np.ndarray, classes: Sequence[Any] | None) -> Sequence[Any] | None:
    """Return the label in `y` that each score stands for, or None if `y` holds the indices of the scores."""
    known = set(labels.tolist())
    if classes:
        if known & set(classes):
            return classes
        translation = _translation(known, known)
        if labels.dtype.kind == "U" and _coverage(classes, translation):
            return [_translated(translation, str(name)) for name in classes]

    count = scores.shape[1]
    are_indices = known <= set(range(count))
    if are_indices and 0 not in known and len(known) > 1:  # the labels may count from 1
        predicted = scores.argmax(1)
        are_indices = (predicted == labels).mean() + 0.2 > (predicted + 1 == labels).mean()
    if not are_indices:
        raise SettingError(
            f"predict returns {count} scores a row, and y holds {_listed(labels)}. List the label of each score, in "
            'order, in classes=. If the output is an embedding, pass output="embedding" and no y.'
        )
    return None


def _translation_of(outputs: np.ndarray, labels: np.ndarray, classes: Sequence[Any] | None) -> Translation | None:
    """Match the labels that a model answers to those of `y`, or return None if they are the same numbers.

    They may differ in case or type. With `classes`, one side may hold class names and the other their indices.
    """
    answered = set(outputs.tolist())
    known = set(labels.tolist())
    if answered <= known and _are_numbers(labels):
        return None
    coverage = partial(_coverage, answered)
    translation = _translation(known, known)
    if classes:
        indices = range(len(classes))
        if known <= set(classes):
            translation = max(_translation(classes, classes), _translation(indices, classes), key=coverage)
        elif known <= set(indices) and not coverage(translation):
            translation = _translation(classes, indices)

    have_same_type = (outputs.dtype.kind == "U") == (labels.dtype.kind == "U")
    may_be_always_wrong = have_same_type and min(len(answered), len(known)) == 1
    if not coverage(translation) and not may_be_always_wrong:
        raise SettingError(
            f"predict answers {_listed(outputs)}, but y holds {_listed(labels)}, so none could be right. Use the same "
            "labels in both. If one of the two holds indices, list the class names in classes=."
        )
    return translation


def _translation(answers: Iterable[Any], labels: Iterable[Any]) -> Translation:
    """Map each answer to its label, both as it is and as a text in lower case."""
    exact = dict(zip(answers, labels, strict=True))
    return {str(answer).lower(): label for answer, label in exact.items()} | exact


def _translated(translation: Translation, answer: Any) -> Any:
    return translation.get(answer, translation.get(str(answer).lower(), answer))


def _coverage(answers: Iterable[Any], translation: Translation) -> int:
    """Count the answers that have a translation."""
    return sum(answer in translation or str(answer).lower() in translation for answer in answers)


def _listed(values: Any) -> str:
    distinct = list(dict.fromkeys(np.asarray(values).tolist()))
    return ", ".join(map(repr, distinct[:5])) + (", ..." if len(distinct) > 5 else "")
