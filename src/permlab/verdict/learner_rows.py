"""Rows as the quick learners get them: without labels, and in a form that each kind of learner can read whole."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from permlab.data.files.tokens import SEPARATOR
from permlab.data.rows import MISSING, Rows
from permlab.verdict.standard_orders import numbered_as_listed

_BANDS = 4  # that a number falls into, for learners of tokens
_MOST_INDICATORS = 16  # further channels, for learners of numbers
_MOST_PRODUCTS = 24  # likewise
_FEW_NUMBERS = 4  # in an element; more are readings of their own, and not what an event is about


class MixedRows(Rows):
    """Their codes and values are different parts of an element, so a learner of either kind needs both."""


def for_learners(rows: Rows, known: int) -> Rows:
    """Fields whose tokens are all numbers are given as values too. The first `known` rows are the user's file."""
    bare = Rows(rows.lengths, None, rows.values, times=rows.times, static=rows.static)
    if rows.codes is None or rows.tokens is None:
        return bare
    numbers = _as_numbers(rows.codes, rows.tokens)
    fields = _by_name(rows, rows.codes, rows.tokens)
    fields = np.column_stack([numbered_as_listed(rows, known, field) for field in fields.T])
    if rows.values is None and len(numbers) in (0, fields.shape[1]):
        return replace(bare, codes=_distinct(fields), values=np.column_stack(numbers) if numbers else None)
    values = np.column_stack(numbers if rows.values is None else [rows.values, *numbers])
    return MixedRows(rows.lengths, fields, values, times=rows.times, static=rows.static)


def prepared(rows: Rows, known: int) -> Rows:
    """With what the first `known` rows teach: the values for gaps and, for mixed elements, both whole forms."""
    filled, are_known = rows.filled(known), rows.owner < known
    if not isinstance(rows, MixedRows) or rows.codes is None or rows.values is None or filled.values is None:
        return filled
    indicators = _indicators(rows.codes, are_known)
    if rows.widths[1] > _FEW_NUMBERS:
        return replace(filled, codes=_distinct(rows.codes), values=np.hstack([filled.values, indicators]))
    edges = np.quantile(filled.values[are_known], np.arange(1, _BANDS) / _BANDS, axis=0)
    bands = np.where(np.isnan(rows.values), _BANDS, (filled.values[:, None] > edges).sum(1))
    centred = filled.values - np.sort(filled.values[are_known], axis=0).mean(0)
    # A number means something else for each kind of event.
    products = indicators[:, : _MOST_PRODUCTS // centred.shape[1], None] * centred[:, None]
    values = np.hstack([filled.values, products.reshape(len(centred), -1), indicators])
    return Rows(rows.lengths, _distinct(np.hstack([rows.codes, bands])), values, times=rows.times, static=rows.static)


def values_a_row(rows: Rows) -> float:
    """How many values a file's row has on average, in the wider of the forms that learners get."""
    some = rows.take(np.arange(len(rows))[:: 1 + len(rows) // 100])
    return float(rows.lengths.mean() * max(prepared(for_learners(some, len(some)), len(some)).widths))


def _indicators(codes: np.ndarray, are_known: np.ndarray) -> np.ndarray:
    """A column of 0 and 1 for each of the commonest tokens of any field."""
    keys = codes + (codes.max() + 1) * np.arange(codes.shape[1])
    counts = np.bincount(keys[are_known].ravel())
    commonest = (-counts).argsort(kind="stable")[: min(_MOST_INDICATORS, np.count_nonzero(counts))]
    return (keys[:, commonest // (codes.max() + 1)] == commonest).astype(np.float64)


def _as_numbers(codes: np.ndarray, tokens: list[str]) -> list[np.ndarray]:
    """The fields whose tokens are all numbers. Two tokens are no more than two names."""
    numbers = np.full(len(tokens), np.nan)
    for code, token in enumerate(tokens):
        with suppress(ValueError):
            numbers[code] = float(token)
    is_number = np.isfinite(numbers) | np.array([token == MISSING for token in tokens])
    return [numbers[field] for field in codes.T if len(tokens) > 2 and is_number[field].all()]


def _by_name(rows: Rows, codes: np.ndarray, tokens: list[str]) -> np.ndarray:
    """Codes in the order of the tokens' names, since that in which they first appear is the rows' own."""
    fields = np.argsort(np.argsort(np.array(tokens, dtype=object)))[codes]
    if SEPARATOR not in tokens:
        return fields
    # Which text column a word came from is not order, so it becomes part of the word.
    is_separator = codes[:, 0] == tokens.index(SEPARATOR)
    passed = np.cumsum(is_separator)
    column = passed - np.repeat((passed - is_separator)[rows.starts], rows.lengths)
    return fields + len(tokens) * column[:, None]


def _distinct(fields: np.ndarray) -> np.ndarray:
    """No two fields share a code, and a last one stands for the whole element."""
    if fields.shape[1] == 1:
        return fields
    whole = np.unique(fields, axis=0, return_inverse=True)[1].reshape(-1, 1)
    return np.hstack([fields, whole]) + (fields.max() + 1) * np.arange(fields.shape[1] + 1)
