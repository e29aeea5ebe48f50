"""Prepare rows for the quick learners: encode their elements, sort them for blind twins, and subtract their levels.

Throughout, the first `n_train` rows are the training rows. Whatever is estimated comes from them, and is then applied
to all rows.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from permlab.data.files.tokens import SEPARATOR
from permlab.data.rows import MISSING, Rows
from permlab.data.usual_order import usual_ranks
from permlab.verdict.tokens import dense_ranks

# For elements that mix tokens and numbers.
_BINS = 4  # quantile bins that turn a number into a token
_MAX_INDICATORS = 16  # one-hot channels that turn tokens into numbers
_MAX_PRODUCTS = 24  # channels that multiply an indicator by a number
_MAX_NUMBERS_TO_MIX = 4  # more numbers than this are measurements in their own right, and not attributes of an event

_MAX_DISORDER = 0.25  # rows count as sorted by a key if a smaller share of its changes are decreases
_MIN_SORTED_IN_FILE = 0.9  # the share of a file's rows that must follow one order of tokens for it to be adopted
_MIN_SORTED_IN_FOLD = 0.8  # the same share in one fold's training rows, where it varies more

LEVELS = ("last", "mean")
Sorter = Callable[[Rows, int], Rows]


class MixedRows(Rows):
    """Rows whose codes and values are different parts of an element, so that every learner needs both."""


def encode(rows: Rows, n_train: int) -> Rows:
    """Drop the labels, renumber the tokens, and give fields whose tokens are all numbers as values too."""
    unlabelled = Rows(rows.lengths, None, rows.values, times=rows.times, static=rows.static)
    codes = rows.codes
    tokens = rows.tokens
    if codes is None or tokens is None:
        return unlabelled
    numbers = _numeric_fields(codes, tokens)
    fields = _alphabetical_codes(rows, codes, tokens)
    fields = np.column_stack([_in_listing_order(rows, n_train, field) for field in fields.T])
    if rows.values is None and len(numbers) in (0, fields.shape[1]):
        return replace(unlabelled, codes=_disjoint_codes(fields), values=np.column_stack(numbers) if numbers else None)
    values = np.column_stack(numbers if rows.values is None else [rows.values, *numbers])
    return MixedRows(rows.lengths, fields, values, times=rows.times, static=rows.static)


def impute_and_expand(rows: Rows, n_train: int) -> Rows:
    """Fill missing values, and expand mixed elements so that the codes alone or the values alone describe them."""
    filled = rows.filled(n_train)
    codes = rows.codes
    values = filled.values
    if not isinstance(rows, MixedRows) or codes is None or values is None:
        return filled
    is_training = rows.owner < n_train
    indicators = _indicators(codes, is_training)
    channels = values.shape[1]
    if channels > _MAX_NUMBERS_TO_MIX:
        return replace(filled, codes=_disjoint_codes(codes), values=np.hstack([values, indicators]))

    training = values[is_training]
    edges = np.quantile(training, np.arange(1, _BINS) / _BINS, axis=0)
    bins = np.where(np.isnan(np.asarray(rows.values)), _BINS, (values[:, None] > edges).sum(1))
    centred = values - np.sort(training, axis=0).mean(0)  # sorted, so that order cannot change the mean's rounding
    # The products let a number mean something different for each kind of event.
    products = indicators[:, : _MAX_PRODUCTS // channels, None] * centred[:, None]
    values = np.hstack([values, products.reshape(len(values), -1), indicators])
    return Rows(rows.lengths, _disjoint_codes(np.hstack([codes, bins])), values, times=rows.times, static=rows.static)


def values_per_row(rows: Rows) -> float:
    """Estimate how many codes or values a learner gets for an average row."""
    sample = rows.take(np.arange(0, len(rows), 1 + len(rows) // 100))
    expanded = impute_and_expand(encode(sample, len(sample)), len(sample))
    return float(rows.lengths.mean() * max(expanded.widths))


def _indicators(codes: np.ndarray, is_training: np.ndarray) -> np.ndarray:
    """One-hot encode the most common tokens, over all fields."""
    vocabulary_size = codes.max() + 1
    keys = codes + vocabulary_size * np.arange(codes.shape[1])
    counts = np.bincount(keys[is_training].ravel())
    most_common = (-counts).argsort(kind="stable")[: min(_MAX_INDICATORS, np.count_nonzero(counts))]
    return (keys[:, most_common // vocabulary_size] == most_common).astype(np.float64)


def _numeric_fields(codes: np.ndarray, tokens: list[str]) -> list[np.ndarray]:
    """Return the values of each field whose tokens are all numbers. A vocabulary of two tokens stays categorical."""
    numbers = np.full(len(tokens), np.nan)
    for code, token in enumerate(tokens):
        with suppress(ValueError):
            numbers[code] = float(token)
    is_number = np.isfinite(numbers) | [token == MISSING for token in tokens]
    return [numbers[field] for field in codes.T if len(tokens) > 2 and is_number[field].all()]


def _alphabetical_codes(rows: Rows, codes: np.ndarray, tokens: list[str]) -> np.ndarray:
    """Number the tokens alphabetically. The reader numbers them by first appearance, which would leak order."""
    fields = np.array(tokens, dtype=object).argsort().argsort()[codes]
    if SEPARATOR not in tokens:
        return fields
    # The text column that a word came from is not order, so the same word gets a different code in each column.
    is_separator = codes[:, 0] == tokens.index(SEPARATOR)
    separators_so_far = is_separator.cumsum()
    column = separators_so_far - (separators_so_far - is_separator)[rows.starts].repeat(rows.lengths)
    return fields + len(tokens) * column[:, None]


def _in_listing_order(rows: Rows, n_train: int, codes: np.ndarray) -> np.ndarray:
    """If nearly all rows list one field's tokens in the same order, such as by price, number the tokens in that order.

    Such an order is a property of the tokens, and follows from a row's bag. The verdict estimates it from the test
    rows too. The training rows alone would leave gaps, which an aware learner could fill from a test row's own order.
    """
    ranks = _usual_ranks(rows, n_train, codes)
    return ranks if _share_sorted(rows, n_train, ranks) >= _MIN_SORTED_IN_FILE else codes


def _disjoint_codes(fields: np.ndarray) -> np.ndarray:
    """Give each field its own range of codes, and append a field that identifies the whole element."""
    count = fields.shape[1]
    if count == 1:
        return fields
    whole_element = np.unique(fields, axis=0, return_inverse=True)[1].reshape(-1, 1)
    return np.hstack([fields, whole_element]) + (fields.max() + 1) * np.arange(count + 1)


def sort_by_usual_order(rows: Rows, n_train: int) -> Rows:
    """Sort each row's tokens into the order that is usual in the training rows.

    The field that the training rows follow best is the first sort key. If they instead list a row's most frequent
    token first, frequency is the first key.
    """
    codes = np.asarray(rows.codes)
    columns = []
    for field in codes.T:
        is_sorted = _share_sorted(rows, n_train, field) >= _MIN_SORTED_IN_FOLD
        columns.append(field if is_sorted else _usual_ranks(rows, n_train, field))
    ranks = np.column_stack(columns)
    disorder = _disorder(rows, n_train, ranks)
    disorder[-1] += _MAX_DISORDER / 10  # whole elements are rarer than their fields, so their order is less certain
    keys = ranks.T[disorder.argsort(kind="stable")]

    token_in_row = dense_ranks(rows.owner * (codes.max() + 1) + codes[:, -1])
    most_frequent_first = -np.bincount(token_in_row)[token_in_row]
    if _disorder(rows, n_train, most_frequent_first) < min(_MAX_DISORDER, disorder.min()) / 4:
        return rows.sorted_by(most_frequent_first, *keys)
    return rows.sorted_by(*keys)


def sort_by_value(rows: Rows, n_train: int) -> Rows:
    """Sort each row's numeric elements by a key that the training rows follow, or by channel 0 if they follow none.

    The keys that are tried are each channel, its absolute value, the sum, the norm, their negatives, and the tokens.
    """
    values = np.asarray(rows.values)
    keys = np.column_stack([values, np.abs(values), values.sum(1), np.linalg.norm(values, axis=1)])
    keys = np.hstack([keys, -keys] if rows.codes is None else [keys, -keys, rows.codes])
    disorder = _disorder(rows, n_train, keys)
    best = np.where(disorder < _MAX_DISORDER, disorder, 1).argmin()
    return rows.sorted_by(keys[:, best], *values.T)


def sort_by_channel(rows: Rows, n_train: int) -> Rows:
    """Sort each channel of each row separately, in ascending order."""
    return Rows(rows.lengths, None, rows.sorted_values(np.asarray(rows.values)))


def _with_predecessor(rows: Rows, n_train: int) -> np.ndarray:
    """Return the indices of the training elements that are not first in their row."""
    return np.flatnonzero((rows.place > 0) & (rows.owner < n_train))


def _disorder(rows: Rows, n_train: int, keys: np.ndarray) -> np.ndarray:
    """For each column of `keys`, return the share of its changes along the training rows that are decreases."""
    elements = _with_predecessor(rows, n_train)
    current = keys[elements]
    previous = keys[elements - 1]
    changes = (current != previous).sum(0)
    return np.where(changes, (current < previous).sum(0) / np.maximum(changes, 1), 0.5)


def _share_sorted(rows: Rows, n_train: int, key: np.ndarray) -> float:
    """Among the training rows along which `key` changes, return the share in which it never decreases."""
    elements = _with_predecessor(rows, n_train)
    steps = key[elements] - key[elements - 1]
    owners = rows.owner[elements]
    unsorted, changing = (np.count_nonzero(np.bincount(owners[mask])) for mask in (steps < 0, steps != 0))
    return 1 - unsorted / changing if changing else 0.0


def _usual_ranks(rows: Rows, n_train: int, codes: np.ndarray) -> np.ndarray:
    lengths = rows.lengths[:n_train]
    return usual_ranks(codes[: lengths.sum()], lengths, codes.max() + 1)[codes]


def subtract_level(rows: Rows, level: str, channel: int, steps_back: int = 0) -> tuple[Rows, np.ndarray]:
    """Subtract each row's level from one of its channels, and return the new rows and the levels.

    The level is the channel's "mean", or its "last" value, counted `steps_back` from the end. A learner that predicts
    the change from a level can follow a series beyond the range that it was trained on.
    """
    values = np.array(rows.values)
    series = values[:, channel]
    if level == "last":
        levels = series[rows.lasts - steps_back]
    else:  # sorted, so that order cannot change the mean's rounding
        levels = np.add.reduceat(rows.sorted_values(series), rows.starts) / rows.lengths
    series -= levels[rows.owner]
    return replace(rows, values=values), levels
