"""Whether the axis that should hold a row's elements holds its channels, as with aeon and Conv1d."""

_FEW = 4


def may_be_channels(elements: int, values: int) -> bool:
    """Enough for a warning: each element would have more `values` than the row has `elements`."""
    return values > elements


def seem_channels(elements: int, values: int) -> bool:
    """Enough for a question."""
    return elements <= _FEW and values >= 2 * elements
