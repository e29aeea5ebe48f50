"""Recognising rows that are laid out as (channels, length), as aeon and Conv1d have them."""

_MAX_CHANNELS = 4


def seem_channels(elements: int, values: int) -> bool:
    """Return True if a row of shape (elements, values) is more likely a few channels of a longer series."""
    return elements <= _MAX_CHANNELS and values >= 2 * elements
