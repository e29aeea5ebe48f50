"""Pieces of the sentences that messages and reports are made of."""

from collections.abc import Mapping


def counted(count: int, noun: str) -> str:
    """As in "1 row" and "2,000 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def those_that_apply(conditions: Mapping[str, object]) -> list[str]:
    """The texts whose condition is true, in their order."""
    return [text for text, applies in conditions.items() if applies]
