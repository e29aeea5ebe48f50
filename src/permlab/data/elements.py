"""From a table's cells to elements. A gap, NaN among numbers and "" among tokens, is treated as task.missing says."""

import itertools
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from permlab.data.account import Account
from permlab.data.cells import tokenising
from permlab.data.cells.values import (
    NOT_AVAILABLE,
    SHEET_ERRORS,
    Complain,
    is_list,
    looks_numeric,
    mostly_numeric,
    text_of,
    to_numbers,
    usual_form,
)
from permlab.data.cells.written_lists import NESTED, ListError, as_list, is_written_list, written_list
from permlab.data.rows import MISSING, Rows, factorised
from permlab.data.schema import Layout, Schema
from permlab.data.table import Table, check_size


def one_element_a_line(table: Table, indices: list[int], kinds: list[str], schema: Schema, account: Account) -> Rows:
    """Each column gives one value of the element. A line whose element is dropped gives an empty row."""
    numbers = [index for index, kind in zip(indices, kinds, strict=True) if kind == "numbers"]
    names = [index for index, kind in zip(indices, kinds, strict=True) if kind == "categories"]
    rows = Rows(np.ones(len(table), dtype=np.int64), lines=table.lines)

    def about(columns: list[int]) -> Complain:
        return lambda cell, problem: table.lines.error(
            cell % len(table), f"in column {table.name(columns[cell // len(table)])}, {problem}"
        )

    if numbers:
        cells = list(itertools.chain.from_iterable(table.columns[index] for index in numbers))
        values = to_numbers(cells, schema.decimal, table.delimiter, about(numbers))
        rows = replace(rows, values=np.ascontiguousarray(values.reshape(len(numbers), -1).T))
    if names:
        columns = (
            table.texts(index, _gaps_among_codes if schema.layout.tokens == "mixed" else lambda texts: {})
            for index in names
        )
        codes, tokens = _coded(itertools.chain.from_iterable(columns), schema, about(names))
        rows = replace(rows, codes=np.ascontiguousarray(codes.reshape(len(names), -1).T), tokens=tokens)
    if schema.settings.window:  # a gap keeps its step, and is dealt with when the windows are cut
        return replace(rows, tokens=rows.tokens and [token or MISSING for token in rows.tokens])
    return _mended(rows, schema.settings.missing, account, list(map(table.name, names + numbers)))


def _gaps_among_codes(distinct: set[str]) -> dict[str, str]:
    """NA is a gap where the other categories are numbers."""
    absent = {text for text in distinct if text.lower() in NOT_AVAILABLE}
    return dict.fromkeys(absent, "") if mostly_numeric(list(distinct)) else {}


def one_sequence_a_line(table: Table, indices: list[int], schema: Schema, account: Account) -> Rows:
    """The columns give the elements, or their channels, or text to be joined."""
    cells = _Cells(table, indices, schema.layout)
    every, tokens = itertools.chain.from_iterable(cells), None
    if schema.layout.tokens == "numbers":
        flat = to_numbers(list(every), schema.decimal, table.delimiter, cells.complain)
    else:
        try:
            flat, tokens = _coded(every, schema, cells.complain)
        except TypeError as error:
            raise table.lines.error(len(cells.counts) - 1, NESTED) from error
    fields = max(1, cells.channels) * schema.layout.per_step
    lengths, remainders = np.divmod(cells.counts, fields)
    if remainders.any():
        row = np.flatnonzero(remainders)[0]
        problem = f"its {cells.counts[row]} values do not divide into elements of {fields}"
        raise table.lines.error(row, f"{problem}: check task.per_step and task.input.")
    elements = flat.reshape(-1, fields)
    codes, values = (None, elements) if tokens is None else (elements, None)
    return _mended(Rows(lengths, codes, values, tokens=tokens, lines=table.lines), schema.settings.missing, account)


def _coded(cells: Iterable[Any], schema: Schema, complain: Complain) -> tuple[np.ndarray, list[str]]:
    layout = schema.layout
    found, distinct = factorised(cells)
    names = distinct if layout.tokens in ("words", "chars") else map(usual_form, map(text_of, distinct))
    padding = (NOT_AVAILABLE if layout.guessed else {"nan"}) if layout.numeric else set()
    absent = {*padding, *map(str.lower, SHEET_ERRORS)}
    names = ["" if name.lower() in absent else name.casefold() if layout.fold_case else name for name in names]
    for code, name in enumerate(names if layout.numeric and layout.guessed and schema.is_for_training else []):
        if name and not (looks_numeric(name) or name.isdecimal()):
            problem = "is not a number like the others: mend it, or set task.tokens=categories."
            raise complain(int((found == code).argmax()), f"{name[:40]!r} {problem}")
    codes, tokens = factorised(names)
    return codes[found], tokens


class _Cells:
    """Gives each row's values in one flat list, and notes how many there are and how many form a step."""

    def __init__(self, table: Table, inputs: list[int], layout: Layout) -> None:
        self.table, self.layout = table, layout
        self.columns = [table.columns[index] for index in inputs]
        self.counts = array("q")
        self.channels = 0

    def __iter__(self) -> Iterator[Iterable[Any]]:
        read, total, source = self._reader(), 0, self.table.lines.source
        for row, cells in enumerate(zip(*self.columns, strict=True)):
            try:
                values, channels = read(cells)
                if values and self.channels not in (0, channels):
                    raise ListError(f"its elements have {channels} values, not {self.channels} as before: mend it.")
            except ListError as error:
                raise self.table.lines.error(row, str(error)) from error
            self.channels = channels if values else self.channels
            self.counts.append(len(values))
            check_size(source, cells=(total := total + len(values)))
            yield values

    def complain(self, index: int, problem: str) -> Exception:
        """An error about the row that holds the value with this index."""
        return self.table.lines.error(np.cumsum(self.counts).searchsorted(index, "right"), problem)

    def _reader(self) -> Callable[[Any], tuple[Any, int]]:
        if self.layout.in_one_cell:  # words are far quicker to count than to read
            texts = (cell for column in self.columns for cell in column if isinstance(cell, str))
            check_size(self.table.lines.source, cells=sum(map(tokenising.fewest_words, texts)))
        if self.layout.tokens in ("words", "chars"):
            return self._text
        # The layout may come from a file in another format, so the cells have a say too.
        first = next(cell for cell in (*self.columns[0][:100], "") if cell is not None)
        listed = is_list(first) or (self.layout.in_one_cell and (is_written_list(first) or len(as_list(first)) > 1))
        return self._lists if len(self.columns) == 1 or listed else lambda cells: (cells, 1)

    def _text(self, cells: Any) -> tuple[Any, int]:
        if self.layout.tokens == "words":
            first, *others = map(tokenising.words, map(_as_text, cells))
        else:
            first, *others = (tokenising.characters(_as_text(cell), self.layout.fold_case) for cell in cells)
        for other in others if first or any(others) else []:
            first += [tokenising.SEPARATOR, *other]
        return first, 1

    def _lists(self, cells: Any) -> tuple[Any, int]:
        """Several columns of lists are channels of one sequence."""
        lists = list(map(as_list, cells))
        if len(set(map(len, lists))) > 1:
            raise ListError("its columns are channels, yet differ in length: mend it, or set task.tokens=words.")
        steps = lists[0] if len(lists) == 1 else list(map(list, zip(*lists, strict=True)))
        if not steps or not isinstance(steps[0], list):
            return steps, 1
        is_turned = self.layout.channels_first and not self.table.declared.steps_first
        if any(not isinstance(step, list) or len(step) != len(steps[0]) for step in steps):
            raise ListError(f"its {'channels' if is_turned else 'elements'} differ in size: give each as many values.")
        values = itertools.chain.from_iterable(zip(*steps, strict=True) if is_turned else steps)
        return list(values), len(steps if is_turned else steps[0])


def _as_text(cell: Any) -> str:
    if isinstance(cell, dict):
        raise ListError("its input is an object: give text or a list.")
    if isinstance(cell, str) and cell.startswith(("['", '["')):
        with suppress(ListError):  # it is text, then
            cell = written_list(cell) or cell
    if is_list(cell):
        return " ".join(map(text_of, cell))
    return text_of(cell) if not isinstance(cell, str) else "" if cell in SHEET_ERRORS else cell


def _mended(rows: Rows, policy: str, account: Account, columns: list[str] | None = None) -> Rows:
    """Without gaps, except for numbers to fill: only a split can say which rows are for training.

    `columns` name an element's codes and then its numbers, where a row is one element. Any other may end in padding.
    """
    is_blank = np.array([token == "" for token in rows.tokens or []], bool)
    by_part = [] if rows.codes is None else [is_blank[rows.codes]]
    by_part += [] if rows.values is None else [np.isnan(rows.values)]
    gaps = np.hstack(by_part) if len(by_part) > 1 else by_part[0]
    if not gaps.any():
        return rows
    kept = np.ones(len(gaps), dtype=bool) if columns else _before_padding(rows, gaps, account)
    gaps &= kept[:, None]
    has_gap = gaps.any(1)
    if has_gap.any() and policy == "refuse":
        first = has_gap.argmax()
        where = f"in column {columns[gaps[first].argmax()]}" if columns else f"of element {rows.place[first] + 1}"
        problem = f"a value {where} is missing. Fill it in, or set task.missing=drop or task.missing=fill."
        raise rows.lines.error(rows.owner[first], problem)
    if has_gap.any() and policy == "fill":
        account.say(
            f"Filled {gaps.sum():,} missing values: numbers with the training rows' mean, and tokens with {MISSING}."
        )
        rows = replace(rows, tokens=rows.tokens and [token or MISSING for token in rows.tokens])
    elif has_gap.any():
        account.say(f"Dropped {has_gap.sum():,} of {kept.sum():,} elements, which lack a value.")
        kept &= ~has_gap
    return rows.with_elements(np.flatnonzero(kept), np.bincount(rows.owner[kept], minlength=len(rows)))


def _before_padding(rows: Rows, gaps: np.ndarray, account: Account) -> np.ndarray:
    """Elements with no value at the end make a row shorter, as in the UCR archive."""
    present, lengths = ~gaps.all(1), np.zeros_like(rows.lengths)
    np.maximum.at(lengths, rows.owner[present], rows.place[present] + 1)
    if shortened := int((lengths < rows.lengths).sum()):
        account.say(f"{shortened:,} rows end in empty or NaN values, and are read as shorter sequences.")
    return rows.place < lengths[rows.owner]
