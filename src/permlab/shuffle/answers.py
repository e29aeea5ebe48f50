"""What a model's outputs say, and whether that meets the labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_softmax

from permlab.adapters.adapter import Adapter
from permlab.adapters.parts import as_array
from permlab.errors import PredictError, SettingError

_WHAT_TO_RETURN = "Make it return a label, an amount or a score for each class, for each row."
_ROUNDING = {"float16": 2 * 2.0**-10, "bfloat16": 2 * 2.0**-7, "float32": 8 * 2.0**-23, "float64": 1e-12}


def _label_in(output: Any) -> Any:
    """A Hugging Face pipeline gives a dict for each row, or one for each class."""
    if isinstance(output, list) and output and isinstance(output[0], Mapping) and {*output[0]} == {"label", "score"}:
        return max(output, key=lambda each: each["score"])["label"]
    if isinstance(output, Mapping) and ("label" in output or "labels" in output):
        return output["label"] if "label" in output else output["labels"][0]
    return as_array(output) if hasattr(output, "detach") else output


def outputs_of(returned: Any, rows: int) -> tuple[np.ndarray, float]:
    """As (rows,) or (rows, classes), with the share of their size that may be rounding."""
    if isinstance(returned, tuple) and len(getattr(returned[0], "shape", ())) == 2 and len(returned[0]) == rows:
        returned = returned[0]  # attention weights, say, come after the scores
    returned = returned["logits"] if isinstance(returned, Mapping) and "logits" in returned else returned
    kind = str(getattr(returned, "dtype", "")).removeprefix("torch.")
    try:
        outputs = as_array(list(map(_label_in, returned)) if isinstance(returned, list | tuple) else returned)
    except ValueError:
        raise SettingError(f"predict gave outputs of different sizes. {_WHAT_TO_RETURN}") from None
    if rows == 1 and outputs.shape[:1] != (1,):  # it was squeezed
        outputs = outputs[None]
    outputs = outputs[:, 0] if outputs.shape[1:] == (1,) else outputs
    if outputs.dtype == object:
        outputs = np.array(outputs.tolist())
    allowed = {1: "biufUS", 2: "biuf"}.get(outputs.ndim, "")
    if outputs.shape[:1] != (rows,) or outputs.dtype.kind not in allowed:
        raise SettingError(
            f"predict gave {outputs.dtype} of the shape {outputs.shape} for {rows} rows. {_WHAT_TO_RETURN}"
        )
    if outputs.dtype.kind != "f":
        return outputs, 0.0
    if not np.isfinite(outputs if outputs.ndim == 1 else outputs.max(1)).all():
        raise PredictError("predict gave NaN or an infinite value for some row or its reordering, so it has no score.")
    if kind not in _ROUNDING or kind == "float64":
        kind = "float32" if (outputs == outputs.astype(np.float32)).all() else "float64"
    return outputs.astype(np.float64), _ROUNDING[kind]


def labels_of(y: Any, rows: int) -> np.ndarray:
    labels = as_array(y)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.shape != (rows,):
        raise SettingError(
            f"y has the shape {labels.shape}, and X has {rows:,} rows: give one label or amount for each."
        )
    for row, label in enumerate(labels.tolist()):
        if label is None or (str(label) in ("nan", "inf", "-inf", "<NA>") and not isinstance(label, str)):
            raise SettingError(f"y lacks the label of row {row}: fill it in, or leave the row out.")
    return np.array(labels.tolist())


def _are_whole(values: np.ndarray) -> bool:
    return values.dtype.kind in "biu" or (values.dtype.kind == "f" and bool((values % 1 == 0).all()))


def _are_shares(outputs: np.ndarray) -> bool:
    return outputs.dtype.kind == "f" and bool(outputs.min() >= 0 and outputs.max() <= 1)


def _sum_to_one(scores: np.ndarray) -> bool:
    return bool(np.allclose(scores.sum(1), 1, atol=0.01))


def _listed(values: Any) -> str:
    distinct = list(dict.fromkeys(np.asarray(values).tolist()))
    return ", ".join(map(repr, distinct[:5])) + (", ..." if len(distinct) > 5 else "")


@dataclass(frozen=True)
class Reading:
    """How outputs become answers that are of the labels' kind."""

    note: str
    has_classes: bool = True
    classes: Sequence[Any] | None = None  # by the number of a score, or by the side of the threshold
    scale: str | None = None  # of the scores: "chances", "logits", or "scores" that only rank
    threshold: float | None = None
    has_choice: bool = False  # whether the model's own follows its scores
    renamed: Mapping[Any, Any] | None = None

    @property
    def has_chances(self) -> bool:
        return self.scale in ("chances", "logits")

    def answers(self, outputs: np.ndarray) -> np.ndarray:
        if self.classes is not None:
            numbers = outputs > self.threshold if outputs.ndim == 1 else outputs.argmax(1)
            return np.array(self.classes)[(outputs[:, -1] if self.has_choice else numbers).astype(int)]
        if self.renamed is None:
            return outputs
        return np.array([self.renamed.get(str(each).lower(), each) for each in outputs.tolist()], object)

    def log_chances(self, outputs: np.ndarray) -> np.ndarray:
        """(rows, classes)"""
        scores = outputs[:, :-1] if self.has_choice else outputs
        if outputs.ndim == 1:
            scores = np.column_stack([1 - outputs if self.scale == "chances" else 0 * outputs, outputs])
        return np.log(scores.clip(1e-300)) if self.scale == "chances" else log_softmax(scores.astype(float), 1)

    def drift(self, plain: np.ndarray, others: np.ndarray) -> float | None:
        """The mean share of probability that moves to other classes, from (rows, ...) to (rows, orders, ...)."""
        if self.scale is None:
            return None
        before, *after = (np.exp(self.log_chances(each)) for each in (plain, *others.swapaxes(0, 1)))
        return float(np.abs(after - before).sum(2).mean() / 2)


def reading_of(
    outputs: np.ndarray,
    labels: np.ndarray | None,
    model: Adapter,
    classes: Any,
    regression: bool | None,
    threshold: float | None,
) -> Reading:
    """`outputs` are those for the rows as they are."""
    classes = model.classes if classes is None else np.asarray(classes).tolist()
    are_numbers = all(values.dtype.kind in "biuf" for values in (outputs, *([] if labels is None else [labels])))
    are_fractions = outputs.dtype.kind == "f" and not _are_whole(outputs)
    if threshold is not None and (outputs.ndim > 1 or outputs.dtype.kind not in "iuf" or regression):
        raise SettingError("threshold= is for one score a row, which stands for two classes.")
    if regression is None and threshold is None:
        is_binary = labels is not None and _two_classes(outputs, labels, classes) is not None
        labels_are_amounts = labels is not None and not _are_whole(labels) and not classes
        are_amounts = outputs.ndim == 1 and are_numbers and (labels_are_amounts or (are_fractions and not is_binary))
        regression = model.gives == "amounts" or are_amounts
    if regression:
        if outputs.ndim > 1 or not are_numbers:
            raise SettingError("regression=True needs one number for each row, from predict and in y.")
        return Reading("Outputs were read as amounts. If they are classes, pass regression=False.", has_classes=False)
    if outputs.ndim > 1:
        scores = outputs[:, :-1] if model.gives == "choices" else outputs
        are_logits = model.gives == "logits" or _sum_to_one(np.exp(scores.clip(max=1)))
        scale = "logits" if are_logits else "chances" if _are_shares(scores) and _sum_to_one(scores) else "scores"
        note = f"Outputs were read as {scale} for {scores.shape[1]} classes."
        names = _names_of_scores(scores, labels, classes)
        return Reading(note, classes=names, scale=scale, has_choice=model.gives == "choices")
    if threshold is not None or (are_fractions and not (labels is not None and np.isin(outputs, labels).all())):
        if (pair := _two_classes(outputs, labels, classes)) is None:
            raise SettingError("predict gives one score for each row. Name its two classes in order with classes=.")
        # A line that was fitted to zeros and ones passes them a little, but lies nearer to them than their mean does.
        estimates = labels is not None and pair == (0, 1) and ((outputs - labels) ** 2).mean() < labels.var()
        are_chances = _are_shares(outputs) and threshold != 0
        threshold = (0.5 if are_chances or estimates else 0.0) if threshold is None else threshold
        note = f"Outputs above threshold={threshold} were read as {pair[1]!r}. For amounts, pass regression=True."
        return Reading(note, classes=pair, scale="chances" if are_chances else "scores", threshold=threshold)
    note = "Outputs were read as labels." + (" If they are amounts, pass regression=True." if are_numbers else "")
    return Reading(note, renamed=None if labels is None else _renaming(outputs, labels, classes))


def _two_classes(outputs: np.ndarray, labels: np.ndarray | None, classes: Sequence[Any] | None) -> Sequence[Any] | None:
    found = set() if labels is None else set(labels.tolist())
    pairs: list[Sequence[Any]] = [classes or (), *([(0, 1), (-1, 1)] if found else [])]
    if labels is not None and _are_whole(labels) and _are_shares(outputs):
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
    are_places = _are_whole(labels) and labels.min() >= 0 and labels.max() < count
    if are_places and labels.min() > 0 and len(spelled) > 1:  # they may count from one
        are_places = (best == labels).mean() + 0.2 > (best + 1 == labels).mean()
    if not are_places:
        raise SettingError(
            f"predict gives {count} scores a row, and y holds {_listed(labels)}. Name the label of each score, in "
            "order, with classes=."
        )
    return range(count)


def _renaming(outputs: np.ndarray, labels: np.ndarray, classes: Sequence[Any] | None) -> dict[str, Any] | None:
    """From the model's labels, in lower case, to those of y, where the two are spelled otherwise."""
    given, known = set(outputs.tolist()), set(labels.tolist())
    if given & known:  # unless y itself tells spellings apart, case does not count
        spelled = {str(label).lower(): label for label in known}
        return spelled if labels.dtype.kind == "U" and len(spelled) == len(known) else None
    ways = [{str(label).lower(): label for label in known}]
    if classes and _are_whole(labels) and known <= set(range(len(classes))):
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
