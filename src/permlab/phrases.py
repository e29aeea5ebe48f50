"""Wordings and number formats that several messages and reports share."""

from typing import Any

MOST_LABELS_ARE_UNIQUE = (
    "most rows have a class of their own. Check task.label, or extract the class from a longer label with "
    "task.label_pattern."
)
NEEDS_ONE_LABEL_PER_ROW = (
    "These rows have a label for each element, but the quick learners and blind twins need one for each row. Instead, "
    "train a blind model and one that sees order, adding your task.* settings or data= to this command: "
    "permlab train -m task=file task.path=FILE pe=none,rope seed=0,1,2"
)


def as_text(value: Any) -> str:
    """Format a row, an element or a prediction for people to read."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return " ".join(f"[{as_text(item)}]" if isinstance(item, list) else as_text(item) for item in value)
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 row", "2,000 rows" and "3 series"."""
    return f"{count:,} {noun}" if count == 1 or noun == "series" else f"{count:,} {noun}s"


def figure(value: float, signed: bool = False) -> str:
    """Format a number with three decimals, or with more if those would round it to 0 or 1."""
    if 0 < abs(value) < 0.001:
        digits = ".2g"
    elif 0.9995 <= value < 1:
        digits = ".5g"
    else:
        digits = ".3f"
    sign = "+" if signed else ""
    return f"{value + 0.0:{sign}{digits}}"  # + 0.0 drops the sign of −0.0


def with_interval(mean: float, low: float, high: float) -> str:
    texts = [figure(each, signed=True) for each in (mean, low, high)]
    return "{}, with a 95% interval from {} to {}".format(*texts)
