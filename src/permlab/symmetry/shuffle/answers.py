"""What a model's outputs say, and whether that meets the labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_softmax

from permlab.errors import PredictError, SettingError
from permlab.symmetry.adapters import Adapter
from permlab.symmetry.outputs import as_array


def checked(outputs: np.ndarray) -> np.ndarray:
    """Outputs (rows, orders) or (rows, orders, classes), with floats as float64. Any others are refused."""
    outputs = np.array(outputs.tolist()) if outputs.dtype == object else outputs
    allowed = {1: "f", 2: "biufUS", 3: "biuf"}.get(outputs.ndim, "")  # one axis if there are no rows
    if outputs.dtype.kind not in allowed:
        raise SettingError(
            f"predict gave {outputs.dtype} of the shape {outputs.shape[2:]} for a row. Make it return a label, a value "
            "or a score for each class. For a model with an output for each element, use permlab.audit."
        )
    if outputs.dtype.kind != "f":
        return outputs
    if not np.isfinite(outputs.max(2) if outputs.ndim > 2 else outputs).all():
        raise PredictError("predict gave NaN or an infinite value for some row or its reordering, so it has no score.")
    return outputs.astype(np.float64)


def labels_of(y: Any, rows: int) -> np.ndarray:
    labels = as_array(y)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.shape != (rows,):
        raise SettingError(
            f"y has the shape {labels.shape}, and X has {rows:,} rows: give one label or value for each."
        )
    for row, label in enumerate(labels.tolist()):
        if label is None or (str(label) in ("nan", "inf", "-inf", "<NA>") and not isinstance(label, str)):
            raise SettingError(f"y lacks the label of row {row}: fill it in, or leave the row out.")
    return np.array(labels.tolist())


def are_whole(values: np.ndarray) -> bool:
    return values.dtype.kind in "biu" or (values.dtype.kind == "f" and bool((values == values.round()).all()))


def _are_shares(outputs: np.ndarray) -> bool:
    return outputs.dtype.kind == "f" and bool(outputs.min() >= 0 and outputs.max() <= 1)


def _sum_to_one(scores: np.ndarray) -> bool:
    return bool(np.allclose(scores.sum(1), 1, atol=0.01))


def _scale_of(scores: np.ndarray) -> str:
    if _sum_to_one(np.exp(scores.clip(max=1))):
        return "logits"
    return "probabilities" if _are_shares(scores) and _sum_to_one(scores) else "scores"


def are_probabilities(scores: np.ndarray) -> bool:
    """Return True for probabilities or log-probabilities."""
    return scores.dtype.kind == "f" and _scale_of(scores) != "scores"


def _listed(values: Any) -> str:
    distinct = list(dict.fromkeys(np.asarray(values).tolist()))
    return ", ".join(map(repr, distinct[:5])) + (", ..." if len(distinct) > 5 else "")


@dataclass(frozen=True)
class Reading:
    """How outputs become answers that are of the labels' kind."""

    note: str
    has_classes: bool = True
    classes: Sequence[Any] | None = None  # by the number of a score, or by the side of the threshold
    scale: str | None = None  # of the scores: "probabilities", "logits", or "scores" that only rank
    threshold: float | None = None
    has_choice: bool = False  # whether the model's own follows its scores
    renamed: Mapping[Any, Any] | None = None

    @property
    def has_probabilities(self) -> bool:
        return self.scale in ("probabilities", "logits")

    def answers(self, outputs: np.ndarray) -> np.ndarray:
        if self.classes is not None:
            numbers = outputs > self.threshold if outputs.ndim == 1 else outputs.argmax(1)
            return np.array(self.classes)[(outputs[:, -1] if self.has_choice else numbers).astype(int)]
        if self.renamed is None:
            return outputs
        return np.array([self.renamed.get(str(each).lower(), each) for each in outputs.tolist()], object)

    def log_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """(rows, classes)"""
        scores = outputs[:, :-1] if self.has_choice else outputs
        if outputs.ndim == 1:
            scores = np.column_stack([1 - outputs if self.scale == "probabilities" else 0 * outputs, outputs])
        return np.log(scores.clip(1e-300)) if self.scale == "probabilities" else log_softmax(scores.astype(float), 1)

    def drift(self, plain: np.ndarray, others: np.ndarray) -> float | None:
        """The mean share of probability that moves to other classes, from (rows, ...) to (rows, orders, ...)."""
        if self.scale is None:
            return None
        before, *after = (np.exp(self.log_probabilities(each)) for each in (plain, *others.swapaxes(0, 1)))
        return float(np.abs(after - before).sum(2).mean() / 2)


def reading_of(
    outputs: np.ndarray,
    labels: np.ndarray | None,
    model: Adapter,
    output: str | None,
    classes: Any,
    threshold: float | None,
) -> Reading:
    """`outputs` are those for the rows as they are. `output` is "classes", "value", or None to go by the labels."""
    classes = model.classes if classes is None else np.asarray(classes).tolist()
    are_numbers = outputs.dtype.kind in "biuf" and (labels is None or labels.dtype.kind in "biuf")
    are_fractions = outputs.dtype.kind == "f" and not are_whole(outputs)
    pair = _two_classes(outputs, labels, classes)
    if threshold is not None and (outputs.ndim > 1 or outputs.dtype.kind not in "iuf"):
        raise SettingError("threshold= is for one score a row, which stands for two classes.")
    if output is None and outputs.ndim == 1 and are_numbers:
        has_fractions_as_labels = labels is not None and not are_whole(labels)
        output = "value" if has_fractions_as_labels or (are_fractions and pair is None) else "classes"

    if output != "value" and labels is not None:
        _refuse_other_pair(classes or (outputs.tolist() if outputs.ndim == 1 else ()), labels)

    if output == "value":
        if outputs.ndim > 1 or not are_numbers:
            raise SettingError('output="value" needs one number for each row, from predict and in y.')
        return Reading("Outputs were read as values.", has_classes=False)
    if outputs.ndim > 1:
        has_choice = model.gives == "choices"
        scores = outputs[:, :-1] if has_choice else outputs
        scale = "logits" if model.gives == "logits" else _scale_of(scores)
        note = f"Outputs were read as {scale} for {scores.shape[1]} classes."
        return Reading(note, classes=_names_of_scores(scores, labels, classes), scale=scale, has_choice=has_choice)
    if threshold is not None or (are_fractions and not (labels is not None and np.isin(outputs, labels).all())):
        if pair is None:
            raise SettingError("predict gives one score for each row. Name its two classes in order with classes=.")
        # A regression on labels of 0 and 1 can leave that range, and is still cut at 0.5.
        estimates = labels is not None and pair == (0, 1) and ((outputs - labels) ** 2).mean() < labels.var()
        are_shares = _are_shares(outputs) and threshold != 0
        if threshold is None:
            threshold = 0.5 if are_shares or estimates else 0.0
        note = f'Outputs above threshold={threshold} were read as {pair[1]!r}. For values, pass output="value".'
        return Reading(note, classes=pair, scale="probabilities" if are_shares else "scores", threshold=threshold)
    note = "Outputs were read as labels." + (' If they are values, pass output="value".' if are_numbers else "")
    return Reading(note, renamed=None if labels is None else _renaming(outputs, labels, classes))


def _refuse_other_pair(answers: Sequence[Any], labels: np.ndarray) -> None:
    """Two numbered classes are often coded in two ways, such as 0 and 1 against −1 and 1."""
    given = set(answers)
    known = set(labels.tolist())
    if len(given) == len(known) == 2 and len(given & known) == 1 and labels.dtype.kind != "U":
        raise SettingError(
            f"predict answers {sorted(given)}, and y holds {sorted(known)}. Use the same labels in both."
        )


def _two_classes(outputs: np.ndarray, labels: np.ndarray | None, classes: Sequence[Any] | None) -> Sequence[Any] | None:
    found = set() if labels is None else set(labels.tolist())
    pairs: list[Sequence[Any]] = [classes or (), *([(0, 1), (-1, 1)] if found else [])]
    if labels is not None and are_whole(labels) and _are_shares(outputs):
        pairs.append(sorted(found))
    return next((pair for pair in pairs if len(pair) == 2 and found <= set(pair)), None)


def _names_of_scores(outputs: np.ndarray, labels: np.ndarray | None, classes: Sequence[Any] | None) -> Sequence[Any]:
    count, best = outputs.shape[1], outputs.argmax(1)
    if classes is not None and len(classes) != count:
        raise SettingError(f"predict gives {count} scores a row, for the {len(classes)} classes {_listed(classes)}.")
    if labels is None:
        return classes or range(count)
    spelled = {str(label).lower(): label for label in labels.tolist()}
    if classes is not None and not set(classes).isdisjoint(labels.tolist()):
        return classes
    if classes is not None and labels.dtype.kind == "U" and spelled.keys() & {str(each).lower() for each in classes}:
        return [spelled.get(str(each).lower(), str(each)) for each in classes]
    are_indices = are_whole(labels) and labels.min() >= 0 and labels.max() < count
    if are_indices and labels.min() > 0 and len(spelled) > 1:  # they may count from one
        are_indices = (best == labels).mean() + 0.2 > (best + 1 == labels).mean()
    if not are_indices:
        raise SettingError(
            f"predict gives {count} scores a row, and y holds {_listed(labels)}. Name the label of each score, in "
            'order, with classes=. For a vector that stands for the row, pass output="embedding" and no y.'
        )
    return range(count)


def _renaming(outputs: np.ndarray, labels: np.ndarray, classes: Sequence[Any] | None) -> dict[str, Any] | None:
    """From the model's labels, in lower case, to those of y, where the two are spelled otherwise."""
    given, known = set(outputs.tolist()), set(labels.tolist())
    if given & known:  # unless y itself tells spellings apart, case does not count
        spelled = {str(label).lower(): label for label in known}
        return spelled if labels.dtype.kind == "U" and len(spelled) == len(known) else None
    ways = [{str(label).lower(): label for label in known}]
    if classes and are_whole(labels) and known <= set(range(len(classes))):
        ways.append({str(name).lower(): number for number, name in enumerate(classes)})
    if classes and known <= set(classes):
        ways += [
            {str(number): name for number, name in enumerate(classes)},
            {str(name).lower(): name for name in classes},
        ]
    for way in ways:
        if way.keys() & {str(each).lower() for each in given}:
            return way
    if (outputs.dtype.kind == "U") == (labels.dtype.kind == "U") and min(len(given), len(known)) == 1:
        return None  # it may just be wrong on every row
    raise SettingError(
        f"predict answers {_listed(outputs)}, and y holds {_listed(labels)}, so none could be right. Use the same "
        "labels in both, or where one holds numbers, list their names with classes=."
    )
