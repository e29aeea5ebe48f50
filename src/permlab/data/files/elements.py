"""From a file's cells to elements. A gap, NaN among numbers and "" among tokens, is treated as task.missing says."""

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
from permlab.data.files.account import Account
from permlab.data.files.cells import (
    GAPS,
    NOT_AVAILABLE,
    SHEET_ERRORS,
    is_list,
    map_distinct,
    map_lines,
    text_of,
    texts,
    usual_form,
)
from permlab.data.files.frames import Column, lines_of, source_of
from permlab.data.files.lists import ListError, as_array, as_list, is_written_list, written_list
from permlab.data.files.numbers import looks_numeric, mostly_numeric
from permlab.data.files.schema import Layout, Schema
from permlab.data.lines import check_size
from permlab.data.rows import MISSING, Rows

_BETWEEN_COLUMNS = "\0"  # no text file holds it
_CHARACTERS_AT_ONCE = 2**23


def one_element_a_line(
    frame: pd.DataFrame, columns: list[Column], kinds: list[str], schema: Schema, account: Account, is_strict: bool
) -> Rows:
    """Each column gives one value of the element. A line whose element is dropped gives an empty row."""
    numbers, names = (
        [column for column, each in zip(columns, kinds, strict=True) if each == kind]
        for kind in ("numbers", "categories")
    )
    rows = Rows(np.ones(len(frame), np.int64), lines=lines_of(frame))
    if numbers:
        rows = replace(rows, values=_numbers(frame[numbers], schema))
    if names:
        codes, known = _codes(frame[names], schema.layout, is_strict)
        rows = replace(rows, codes=codes, tokens=known)
    if schema.settings.window:  # a gap keeps its step, and is dealt with when the windows are cut
        return _with_named_gaps(rows)
    return _with_gaps_handled(rows, schema, account, names + numbers)


def one_sequence_a_line(
    frame: pd.DataFrame, columns: list[Column], schema: Schema, account: Account, is_strict: bool
) -> Rows:
    """The columns give the elements, or their channels, or text to be joined."""
    layout, cells = schema.layout, frame[columns]
    counts, channels, known = np.full(len(frame), len(columns)), 1, None
    if layout.tokens in ("words", "chars"):
        flat, counts, known = _tokenised(cells, layout)
    else:
        if _holds_lists(cells, layout):
            is_turned = layout.channels_first and not source_of(frame).steps_first
            cells, counts, channels = _unpacked(cells, is_turned)
        if layout.tokens == "numbers":
            flat = _numbers(cells, schema)
        else:
            codes, names = _codes(cells, layout, is_strict)
            # Numbered row by row. The search for near-duplicates hashes these, so a stored run's split rests on them.
            flat, order = pd.factorize(codes.ravel())
            flat, known = flat.astype(np.int32), [names[code] for code in order]

    fields = channels * layout.per_step
    lengths, remainders = np.divmod(counts, fields)
    rows = Rows(lengths, tokens=known, lines=lines_of(frame))
    if remainders.any():
        row = remainders.nonzero()[0][0]
        problem = f"its {counts[row]} values do not divide into elements of {fields}"
        raise rows.lines.error(row, f"{problem}: check task.per_step and task.input.")
    elements = flat.reshape(-1, fields)
    return _with_gaps_handled(
        replace(rows, values=elements) if known is None else replace(rows, codes=elements), schema, account
    )


def _numbers(cells: pd.DataFrame, schema: Schema) -> np.ndarray:
    values = np.empty(cells.shape)
    for index, (_, column) in enumerate(cells.items()):
        values[:, index] = schema.numbers(column)
    return values


def _codes(cells: pd.DataFrame, layout: Layout, is_strict: bool) -> tuple[np.ndarray, list[str]]:
    """Each cell's index among the tokens, and those. If `is_strict`, a word among numbered categories is a mistake."""
    code_of: dict[str, int] = defaultdict(itertools.count().__next__)
    gaps = set(map(str.lower, SHEET_ERRORS))
    if layout.numeric:
        gaps |= NOT_AVAILABLE if layout.guessed else {"nan"}

    def code(own_gaps: set[str], cell: Any) -> int:
        token = usual_form(text_of(cell))
        if token.lower() in own_gaps:
            token = ""
        is_word = token.lower() not in GAPS and not token.isdecimal() and not looks_numeric(token)
        if is_strict and layout.numeric and layout.guessed and is_word:
            raise ValueError("is not a number like the others: mend it, or set task.tokens=categories.")
        return code_of[token.casefold() if layout.fold_case else token]

    codes = []
    for _, column in cells.items():
        is_numbered = layout.tokens == "mixed" and mostly_numeric(texts(column).unique())
        codes.append(map_distinct(column, partial(code, gaps | NOT_AVAILABLE if is_numbered else gaps), np.int32))
    return np.column_stack(codes), list(code_of)


def _tokenised(cells: pd.DataFrame, layout: Layout) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The codes of all the texts' words or characters, how many each line has, and the tokens that they stand for."""
    text, *others = (_as_text(column) for _, column in cells.items())
    for other in others:
        text = text + f" {_BETWEEN_COLUMNS} " + other
    if others:
        text = text.mask(text.str.fullmatch(r"[\s\x00]*"), "")
    text, are_words = pa.chunked_array(pa.array(text)), layout.tokens == "words"
    sizes = pc.utf8_length(text).to_numpy()
    fewest = pc.count_substring(text, " ").to_numpy() - 2 * pc.count_substring(text, "  ").to_numpy()
    check_size(cells=(fewest if are_words else sizes).sum())  # far quicker to count than to read

    code_of: dict[str, int] = defaultdict(itertools.count().__next__)
    split = tokens.words if are_words else partial(tokens.characters, fold_case=layout.fold_case)

    def codes_of(piece: str) -> list[int]:
        first, *rest = map(split, piece.split(_BETWEEN_COLUMNS))
        for part in rest:
            first += [tokens.SEPARATOR, *part]
        return list(map(code_of.__getitem__, first))

    # Arrow splits words at spaces, so that Python need only tokenise each distinct piece.
    coded = cache(codes_of) if are_words else codes_of
    codes, counts = [], []
    starts = np.unique(sizes.cumsum() // _CHARACTERS_AT_ONCE, return_index=True)[1]
    for start, end in itertools.pairwise([*starts, len(text)]):
        batch = text[start:end].combine_chunks()
        pieces = pc.ascii_split_whitespace(batch) if are_words else pc.split_pattern(batch, " ", max_splits=0)
        distinct = pieces.values.dictionary_encode()
        lists = pa.array(map(coded, distinct.dictionary.to_pylist()), pa.list_(pa.int32())).take(distinct.indices)
        codes.append(lists.values.to_numpy())
        counts.append(np.diff(lists.offsets.take(pieces.offsets)).astype(np.int64))
        check_size(cells=sum(map(len, codes)))
    return np.concatenate(codes), np.concatenate(counts), list(code_of)


def _as_text(column: pd.Series) -> pd.Series:
    """A list of words counts as their text."""

    def text(cell: Any) -> str:
        if isinstance(cell, dict):
            raise ValueError("its input is an object: give text or a list.")
        if isinstance(cell, str) and cell.startswith(("['", '["')):
            with suppress(ListError):  # it is text, then
                cell = written_list(cell) or cell
        if not isinstance(cell, str):
            cell = " ".join(map(text_of, cell if is_list(cell) else [cell]))
        cell = cell.replace(_BETWEEN_COLUMNS, " ")
        return cell.encode(errors="replace").decode()  # Arrow cannot hold half of an emoji

    if column.dtype != "str" or column.str.startswith(("['", '["')).any():
        column = pd.Series(map_lines(column, column.index, text), column.index, "str")
    return column.mask(column.isin(SHEET_ERRORS) | column.isna(), "")


def _holds_lists(cells: pd.DataFrame, layout: Layout) -> bool:
    """The layout may come from a file in another format, so the cells have a say too."""
    first = next(iter(cells.iloc[:100, 0].dropna()), "")
    if cells.shape[1] == 1 or is_list(first):
        return True
    return layout.in_one_cell and (is_written_list(first) or len(as_list(first)) > 1)


def _unpacked(cells: pd.DataFrame, is_turned: bool) -> tuple[pd.DataFrame, np.ndarray, int]:
    """All the lists' values in one column, how many each line has, and how many of them form a step."""
    channels: list[int] = []
    total = 0

    def steps_of(lists: tuple[Any, ...]) -> np.ndarray:
        nonlocal total
        steps, *others = map(as_array, lists)
        if others:  # they are channels of one sequence
            if any(other.shape != steps.shape for other in others):
                raise ValueError("its columns are channels, yet differ in length: mend it, or set task.tokens=words.")
            steps = np.stack([steps, *others], 1)
        if steps.ndim > 2 or (steps.ndim == 1 and any(map(is_list, steps[:1]))):
            raise ValueError("its input is nested too deeply, or unevenly: give each element as many values.")
        steps = steps[:, None] if steps.ndim == 1 else steps.T if is_turned else steps
        if steps.size:
            channels.append(steps.shape[1])
            if channels[-1] != channels[0]:
                raise ValueError(f"its elements have {channels[-1]} values, not {channels[0]} as before: mend it.")
        total += steps.size
        check_size(cells=total)
        return steps.ravel()

    arrays = map_lines(cells.itertuples(index=False, name=None), cells.index, steps_of)
    counts = np.array(list(map(len, arrays)))
    values = np.concatenate(list(filter(len, arrays)) or arrays)
    column = pd.Series(values, cells.index.repeat(counts), values.dtype, cells.columns[0], copy=False)
    return column.to_frame(), counts, next(iter(channels), 1)


def _with_named_gaps(rows: Rows) -> Rows:
    return replace(rows, tokens=rows.tokens and [token or MISSING for token in rows.tokens])


def _with_gaps_handled(rows: Rows, schema: Schema, account: Account, columns: list[Column] | None = None) -> Rows:
    """Without gaps, except for numbers to fill: only a split can say which rows are for training.

    `columns` name an element's codes and then its numbers, where a row is one element. Any other may end in padding.
    """
    gaps = rows.gaps("")
    if schema.has_valueless_events:
        fields, _ = rows.widths
        gaps[:, fields:] = False
    if not gaps.any():
        return rows
    kept = np.ones(len(gaps), bool) if columns else _before_padding(rows, gaps, account)
    gaps &= kept[:, None]
    has_gap, policy = gaps.any(1), schema.settings.missing
    if has_gap.any():
        if policy == "refuse":
            first = has_gap.argmax()
            where = f"in column {columns[gaps[first].argmax()]!r}" if columns else f"of element {rows.place[first] + 1}"
            problem = f"a value {where} is missing. Fill it in, or set task.missing=drop or task.missing=fill."
            raise rows.lines.error(rows.owner[first], problem)
        if policy == "fill":
            how = f"numbers with the training rows' mean, and tokens with {MISSING}"
            account.say(f"Filled {gaps.sum():,} missing values: {how}.")
            rows = _with_named_gaps(rows)
        else:
            account.say(f"Dropped {has_gap.sum():,} of {kept.sum():,} elements, which lack a value.")
            kept &= ~has_gap
    return rows.with_elements(np.flatnonzero(kept), np.bincount(rows.owner[kept], minlength=len(rows)))


def _before_padding(rows: Rows, gaps: np.ndarray, account: Account) -> np.ndarray:
    """Elements with no value at the end make a row shorter, as in the UCR archive."""
    present, lengths = ~gaps.all(1), np.zeros_like(rows.lengths)
    np.maximum.at(lengths, rows.owner[present], rows.place[present] + 1)
    if shortened := (lengths < rows.lengths).sum():
        account.say(f"{shortened:,} rows end in empty or NaN values, and are read as shorter sequences.")
    return rows.place < lengths[rows.owner]
