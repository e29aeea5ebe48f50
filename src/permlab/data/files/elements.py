"""Turning a file's cells into the elements of rows, and applying task.missing to the gaps among them.

A gap is a missing value. It is NaN among numbers, and the token "" among categories.
"""

import itertools
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from permlab.data.files import tokens
from permlab.data.files.cells import (
    MISSING_MARKS,
    NOT_AVAILABLE,
    SHEET_ERRORS,
    is_list,
    looks_numeric,
    map_distinct,
    map_lines,
    mostly_numeric,
    normalise_unicode,
    text_of,
    to_texts,
)
from permlab.data.files.frames import Column, info_of, lines_of
from permlab.data.files.lists import ListError, as_array, as_list, is_list_literal, parse_list_literal
from permlab.data.files.schema import InputLayout, Schema, columns_of_kind
from permlab.data.lines import ReadLog, check_size
from permlab.data.rows import MISSING, Rows

_COLUMN_BREAK = "\0"  # joins text columns, since no text file holds it
_CHARACTERS_PER_BATCH = 2**23
_LIST_OF_STRINGS_START = ("['", '["')


def read_element_per_line(
    frame: pd.DataFrame, columns: list[Column], kinds: list[str], schema: Schema, log: ReadLog, is_strict: bool
) -> Rows:
    """Return a row of one element for each line, with one value from each column. A dropped element leaves it empty.

    With `is_strict`, a word among categories that were inferred to be numbered is refused as a mistake.
    """
    numbers = columns_of_kind(columns, kinds, "numbers")
    categories = columns_of_kind(columns, kinds, "categories")
    values = _to_values(frame[numbers], schema) if numbers else None
    codes, vocabulary = _to_codes(frame[categories], schema.layout, is_strict) if categories else (None, None)
    rows = Rows(np.ones(len(frame), np.int64), codes, values, tokens=vocabulary, lines=lines_of(frame))
    if schema.settings.window:  # a step with a gap keeps its position, and is handled when the windows are cut
        return _name_missing_token(rows)
    return _handle_gaps(rows, schema, log, categories + numbers)


def read_sequence_per_line(
    frame: pd.DataFrame, columns: list[Column], schema: Schema, log: ReadLog, is_strict: bool
) -> Rows:
    """Return a row for each line. The columns hold its steps, or lists that are its channels, or texts to be joined."""
    layout = schema.layout
    cells = frame[columns]
    counts = np.full(len(frame), len(columns))  # of each line's values
    channels = 1
    vocabulary = None
    if layout.tokens in ("words", "chars"):
        flat, counts, vocabulary = _tokenise(cells, layout)
    else:
        if _holds_lists(cells, layout):
            cells, counts, channels = _flatten_lists(cells, layout.channels_first and not info_of(frame).steps_first)
        if layout.tokens == "numbers":
            flat = _to_values(cells, schema)
        else:
            codes, names = _to_codes(cells, layout, is_strict)
            # Codes are renumbered row by row. The search for near-duplicates hashes them, so splits depend on them.
            flat, order = pd.factorize(codes.ravel())
            flat = flat.astype(np.int32)
            vocabulary = [names[code] for code in order]

    width = channels * layout.per_step
    lengths, remainders = np.divmod(counts, width)
    rows = Rows(lengths, tokens=vocabulary, lines=lines_of(frame))
    if remainders.any():
        row = (remainders > 0).argmax()
        problem = f"its {counts[row]} values do not divide into elements of {width}"
        raise rows.lines.error(row, f"{problem}. Check task.per_step and task.input.")
    elements = flat.reshape(-1, width)
    rows = replace(rows, values=elements) if vocabulary is None else replace(rows, codes=elements)
    return _handle_gaps(rows, schema, log)


def _to_values(cells: pd.DataFrame, schema: Schema) -> np.ndarray:
    values = np.empty(cells.shape)  # stacking the columns would take twice the memory
    for index, (_, column) in enumerate(cells.items()):
        values[:, index] = schema.to_numbers(column)
    return values


def _new_vocabulary() -> dict[str, int]:
    """Return a dict that gives each new token the next code."""
    return defaultdict(itertools.count().__next__)


def _to_codes(cells: pd.DataFrame, layout: InputLayout, is_strict: bool) -> tuple[np.ndarray, list[str]]:
    """Return each cell's code, and the vocabulary that the codes index."""
    vocabulary = _new_vocabulary()
    refuses_words = is_strict and layout.numeric and layout.guessed

    def code_of(gap_marks: set[str], cell: Any) -> int:
        token = normalise_unicode(text_of(cell))
        if token.lower() in gap_marks:
            token = ""
        if refuses_words and not (token.lower() in MISSING_MARKS or token.isdecimal() or looks_numeric(token)):
            raise ValueError("is not a number like the others. Fix it, or set task.tokens=categories.")
        return vocabulary[token.casefold() if layout.fold_case else token]

    codes = []
    for _, column in cells.items():
        # NA may be a category among words, but among numbers it is a gap.
        gap_marks = set(map(str.lower, SHEET_ERRORS))
        if layout.numeric:
            gap_marks |= NOT_AVAILABLE if layout.guessed else {"nan"}
        if layout.tokens == "mixed" and mostly_numeric(to_texts(column).unique()):
            gap_marks |= NOT_AVAILABLE
        codes.append(map_distinct(column, partial(code_of, gap_marks), np.int32))
    return np.column_stack(codes), list(vocabulary)


def _tokenise(cells: pd.DataFrame, layout: InputLayout) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Split texts into words or characters. Return all their codes, how many each line has, and the vocabulary."""
    joined, *others = (_to_text_column(column) for _, column in cells.items())
    for other in others:
        joined = joined + f" {_COLUMN_BREAK} " + other
    if others:
        joined = joined.mask(joined.str.fullmatch(r"[\s\x00]*"), "")  # a line of breaks alone is empty
    texts = pa.chunked_array(pa.array(joined))
    by_words = layout.tokens == "words"
    sizes = pc.utf8_length(texts).to_numpy()
    min_words = pc.count_substring(texts, " ").to_numpy() - 2 * pc.count_substring(texts, "  ").to_numpy()
    check_size(cells=(min_words if by_words else sizes).sum())  # counting is far quicker than tokenising

    vocabulary = _new_vocabulary()
    split = tokens.words if by_words else partial(tokens.characters, fold_case=layout.fold_case)

    def codes_of(piece: str) -> list[int]:
        piece_tokens, *later_columns = map(split, piece.split(_COLUMN_BREAK))
        for column_tokens in later_columns:
            piece_tokens += [tokens.SEPARATOR, *column_tokens]
        return list(map(vocabulary.__getitem__, piece_tokens))

    # Arrow splits at spaces, so that Python tokenises each distinct word only once. For characters, a piece is a text.
    encode_piece = cache(codes_of) if by_words else codes_of
    codes = []
    counts = []
    _, batch_starts = np.unique(sizes.cumsum() // _CHARACTERS_PER_BATCH, return_index=True)
    for start, end in itertools.pairwise([*batch_starts, len(texts)]):
        batch = texts[start:end].combine_chunks()
        pieces = pc.ascii_split_whitespace(batch) if by_words else pc.split_pattern(batch, " ", max_splits=0)
        distinct = pieces.values.dictionary_encode()
        distinct_codes = pa.array(map(encode_piece, distinct.dictionary.to_pylist()), pa.list_(pa.int32()))
        piece_codes = distinct_codes.take(distinct.indices)
        codes.append(piece_codes.values.to_numpy())
        counts.append(np.diff(piece_codes.offsets.take(pieces.offsets)).astype(np.int64))
        check_size(cells=sum(map(len, codes)))
    return np.concatenate(codes), np.concatenate(counts), list(vocabulary)


def _to_text_column(column: pd.Series) -> pd.Series:
    if column.dtype != "str" or column.str.startswith(_LIST_OF_STRINGS_START).any():
        column = pd.Series(map_lines(column, column.index, _to_text), column.index, "str")
    return column.mask(column.isin(SHEET_ERRORS) | column.isna(), "")


def _to_text(cell: Any) -> str:
    """Return a cell as text to tokenise. A list of words is joined with spaces."""
    if isinstance(cell, dict):
        raise ValueError("its input is an object. Give text or a list.")
    if isinstance(cell, str) and cell.startswith(_LIST_OF_STRINGS_START):
        with suppress(ListError):  # a broken list is just text
            cell = parse_list_literal(cell) or cell
    if not isinstance(cell, str):
        cell = " ".join(map(text_of, cell if is_list(cell) else [cell]))
    return cell.replace(_COLUMN_BREAK, " ").encode(errors="replace").decode()  # Arrow cannot hold a lone surrogate


def _holds_lists(cells: pd.DataFrame, layout: InputLayout) -> bool:
    """Return True if each cell holds a list. The layout may come from a file in another format, so cells count too."""
    first = next(iter(cells.iloc[:100, 0].dropna()), "")
    if cells.shape[1] == 1 or is_list(first):
        return True
    return layout.in_one_cell and (is_list_literal(first) or len(as_list(first)) > 1)


def _flatten_lists(cells: pd.DataFrame, channels_first: bool) -> tuple[pd.DataFrame, np.ndarray, int]:
    """Return all the lists' values in one column, how many values each line has, and the number of channels."""
    channels = 0  # until a line has shown their number
    total = 0

    def flatten_line(lists: tuple[Any, ...]) -> np.ndarray:
        nonlocal channels, total
        steps, *others = map(as_array, lists)
        if others:
            if any(other.shape != steps.shape for other in others):
                raise ValueError(
                    "its lists are read as the channels of one sequence, but differ in length. Fix them, or set "
                    "task.tokens=words to join them as text."
                )
            steps = np.stack([steps, *others], 1)
        if steps.ndim > 2 or (steps.ndim == 1 and any(map(is_list, steps[:1]))):
            raise ValueError(
                "its input is nested too deeply, or unevenly. Give each element the same number of values."
            )
        if steps.ndim == 1:
            steps = steps[:, None]
        elif channels_first:
            steps = steps.T
        if steps.size:
            width = steps.shape[1]
            channels = channels or width
            if width != channels:
                raise ValueError(f"its elements have {width} values, but those of earlier rows have {channels}.")
        total += steps.size
        check_size(cells=total)
        return steps.ravel()

    arrays = map_lines(cells.itertuples(index=False, name=None), cells.index, flatten_line)
    counts = np.array(list(map(len, arrays)))
    values = np.concatenate(list(filter(len, arrays)) or arrays)  # an empty array would turn numbers into objects
    column = pd.Series(values, cells.index.repeat(counts), values.dtype, cells.columns[0], copy=False)
    return column.to_frame(), counts, channels or 1


def _name_missing_token(rows: Rows) -> Rows:
    return replace(rows, tokens=rows.tokens and [token or MISSING for token in rows.tokens])


def _handle_gaps(rows: Rows, schema: Schema, log: ReadLog, columns: list[Column] | None = None) -> Rows:
    """Refuse, drop or fill gaps, as task.missing says. Numbers to fill stay NaN until the training rows are known.

    Where each row is one element, `columns` names its categories and then its numbers. Without `columns`, gaps at the
    end of a row are padding.
    """
    gaps = rows.gaps("")
    if schema.has_valueless_events:
        category_count, _ = rows.widths
        gaps[:, category_count:] = False
    if not gaps.any():
        return rows
    is_kept = np.ones(len(gaps), bool) if columns else _is_before_padding(rows, gaps, log)
    gaps &= is_kept[:, None]
    has_gap = gaps.any(1)
    policy = schema.settings.missing
    if has_gap.any():
        if policy == "refuse":
            first = has_gap.argmax()
            where = f"in column {columns[gaps[first].argmax()]!r}" if columns else f"of element {rows.place[first] + 1}"
            problem = f"a value {where} is missing. Fill it in, or set task.missing=drop or task.missing=fill."
            raise rows.lines.error(rows.owner[first], problem)
        if policy == "fill":
            log.add(f"Filled {gaps.sum():,} missing values: numbers with the training mean, and tokens with {MISSING}.")
            rows = _name_missing_token(rows)
        else:
            log.add(f"Dropped {has_gap.sum():,} of {is_kept.sum():,} elements, which lack a value.")
            is_kept &= ~has_gap
    return rows.with_elements(np.flatnonzero(is_kept), np.bincount(rows.owner[is_kept], minlength=len(rows)))


def _is_before_padding(rows: Rows, gaps: np.ndarray, log: ReadLog) -> np.ndarray:
    """Return which elements are not padding. Empty elements at the end make a row shorter, as in the UCR archive."""
    has_value = ~gaps.all(1)
    lengths = np.zeros_like(rows.lengths)
    np.maximum.at(lengths, rows.owner[has_value], rows.place[has_value] + 1)
    padded_count = (lengths < rows.lengths).sum()
    if padded_count:
        log.add(f"{padded_count:,} rows end in empty or NaN values, and are read as shorter sequences.")
    return rows.place < lengths[rows.owner]
