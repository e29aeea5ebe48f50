"""Splitting text into tokens without leaking their order.

A capital or an attached full stop would mark a word as the first or the last, even in a bag of words. So case is
folded, and each punctuation mark is a token of its own.
"""

import re
import unicodedata
from collections.abc import Sequence

SEPARATOR = "<sep>"  # the token between joined text columns; splitting text never gives it
_LETTER = r"\w\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # with the marks that \w leaves out
_WORD = re.compile(rf"[{_LETTER}]+|\S")
_UNSPACED_SCRIPT = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


def words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def characters(text: str, fold_case: bool) -> list[str]:
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    return list(text.casefold() if fold_case else text)


def has_words(texts: Sequence[str]) -> bool:
    """Return True if spaces divide these texts into words. In Japanese or DNA, spaces are absent or rare."""
    piece_counts = [len(text.split()) for text in texts]
    joined = "".join(texts)
    is_unspaced = len(_UNSPACED_SCRIPT.findall(joined)) > 0.3 * len(joined)
    max_characters_per_word = 5 if is_unspaced else 26
    many_have_spaces = sum(count > 1 for count in piece_counts) >= 0.3 * len(texts)
    return many_have_spaces and len(joined) <= max_characters_per_word * sum(piece_counts)


def case_has_meaning(texts: Sequence[str]) -> bool:
    """Return True for texts such as chemical formulas, which have no spaces and mix cases after the first letter."""
    mixes_cases = [" " not in text and text[1:] not in (text[1:].lower(), text[1:].upper()) for text in texts]
    return sum(mixes_cases) > 0.1 * len(texts)


def is_unspaced_script(text: str) -> bool:
    """Return True if text has letters of a script that puts no spaces between words, such as Chinese or Thai."""
    return bool(_UNSPACED_SCRIPT.search(text))
