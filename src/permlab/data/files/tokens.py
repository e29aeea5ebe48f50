"""Splitting text into tokens without leaking order.

A capital or an attached full stop would mark a word as the first or the last, even in a bag of words. So case is
folded and punctuation stands alone.
"""

import re
import unicodedata
from collections.abc import Sequence

SEPARATOR = "<sep>"  # between text columns; no text is split into this
_LETTER = r"\w\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # with the marks that \w leaves out
_WORD = re.compile(rf"[{_LETTER}]+|\S")
_UNSPACED_SCRIPT = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


def words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def characters(text: str, fold_case: bool) -> list[str]:
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    return list(text.casefold() if fold_case else text)


def items(text: str) -> list[str]:
    """The items of a list that is written in one cell, as `1 2 3`, `1;2;3`, `1,2,3` or `[1, 2, 3]`."""
    inner = text = text.strip()
    while inner[:1] + inner[-1:] in ("[]", "()"):
        inner = inner[1:-1].strip()
    if inner != text:
        return [item.strip("'\"") for item in items(inner)]
    for separator in (";", "|", ", "):
        if separator in text:
            return [item.strip() for item in text.split(separator)]
    parts = text.split()
    return parts if len(parts) != 1 else text.split(",")


def has_words(texts: Sequence[str]) -> bool:
    """Whether spaces divide these texts into words. In Japanese or DNA they are absent or rare."""
    pieces, joined = [text.split() for text in texts], "".join(texts)
    longest = 4 if len(_UNSPACED_SCRIPT.findall(joined)) > 0.3 * len(joined) else 25
    many_have_spaces = sum(len(each) > 1 for each in pieces) >= 0.3 * len(texts)
    pieces_are_short = len(joined) <= (longest + 1) * sum(map(len, pieces))
    return many_have_spaces and pieces_are_short


def case_has_meaning(texts: Sequence[str]) -> bool:
    """As in chemical formulas: no spaces, and both cases beyond the first letter."""
    mixed = [" " not in text and text[1:] not in (text[1:].lower(), text[1:].upper()) for text in texts]
    return sum(mixed) > 0.1 * len(texts)


def is_unspaced_script(text: str) -> bool:
    return bool(_UNSPACED_SCRIPT.search(text))
