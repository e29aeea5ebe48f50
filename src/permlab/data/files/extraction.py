"""From a table's input columns to sequences."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from permlab.data.files import gaps, tokens
from permlab.data.files.labels import texts_of
from permlab.data.files.layout import Layout
from permlab.data.files.lists import ListError, as_list, is_written_list, written_list
from permlab.data.files.table import FileError, Table, check_size
from permlab.data.files.values import (
    NOT_AVAILABLE,
    SHEET_ERRORS,
    is_list,
    looks_numeric,
    text_of,
    to_numbers,
    usual_form,
)
from permlab.data.sequences import MISSING, Sequences


class Extractor:
    """Reads sequences. A token gets the same code in every file that it reads; `codes` lists them."""

    def __init__(self, layout: Layout, missing: str, training: bool) -> None:
        self.layout = layout
        self.reads_numbers = layout.tokens == "numbers"
        self._missing = missing
        self._training = training
        self.codes: dict[str, int] = defaultdict(itertools.count().__next__)

    @property
    def tokens(self) -> list[str] | None:
        return None if self.reads_numbers else list(self.codes)

    def __call__(self, table: Table, inputs: list[int]) -> Sequences:
        """A sequence for each row. Only with task.missing=drop may one be empty."""
        sequences, missing = self._read(table, _Rows(table, inputs, self.layout))
        if missing.any():
            sequences = self._mended(table, *gaps.without_padding(table, sequences, missing))
        if self._missing != "drop" and (is_empty := sequences.lengths == 0).any():
            raise table.error(int(is_empty.argmax()), "its sequence is empty. Fill it in, or set task.missing=drop.")
        return sequences

    def events(self, table: Table, inputs: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """An element for each row, and which of its values are missing."""
        for index in inputs:
            texts_of(table, index, "input", required=False)  # refuses a list
        sequences, missing = self._read(table, _Rows(table, inputs, self.layout, are_events=True))
        return self._marked(sequences.elements, missing), missing

    def _mended(self, table: Table, sequences: Sequences, missing: np.ndarray) -> Sequences:
        def refusal(element: int) -> FileError:
            problem = f"a value of element {sequences.places[element] + 1} is missing. {gaps.REMEDY}"
            return table.error(sequences.owners[element], problem)

        kept = gaps.elements_to_keep(table, missing, self._missing, refusal)
        lengths = np.bincount(sequences.owners[kept], minlength=len(sequences.lengths))
        return Sequences(self._marked(sequences.elements, missing)[kept], lengths)

    def _marked(self, elements: np.ndarray, missing: np.ndarray) -> np.ndarray:
        """Numbers that are missing are NaN already. Tokens get one code."""
        if not self.reads_numbers and self._missing == "fill" and missing.any():
            elements[missing] = self.codes[MISSING]
        return elements

    def _read(self, table: Table, rows: "_Rows") -> tuple[Sequences, np.ndarray]:
        layout = self.layout
        if self.reads_numbers:
            values = self._numbers(table, rows)
            missing = np.isnan(values)
        else:
            values = self._codes(table, rows)
            padding = (NOT_AVAILABLE if layout.guessed else {"nan"}) if layout.numeric else set()
            absent = {"", *padding, *map(str.lower, SHEET_ERRORS)}
            missing = np.isin(values, [code for text, code in self.codes.items() if text.lower() in absent])
            if layout.numeric and layout.guessed and self._training:
                self._refuse_words(rows, np.where(missing, -1, values))
        fields, counts = max(1, rows.channels) * layout.per_step, np.array(rows.counts)
        if (has_remainder := counts % fields > 0).any():
            row = int(has_remainder.argmax())
            raise table.error(
                row,
                f"its {counts[row]} values do not divide into elements of {fields}: check task.per_step and "
                "task.input.",
            )
        return Sequences(values.reshape(-1, fields), counts // fields), missing.reshape(-1, fields)

    def _numbers(self, table: Table, rows: "_Rows") -> np.ndarray:
        return to_numbers(list(itertools.chain.from_iterable(rows)), table, rows.complain)

    def _refuse_words(self, rows: "_Rows", values: np.ndarray) -> None:
        words = {code: text for text, code in self.codes.items() if not (looks_numeric(text) or text.isdecimal())}
        if (is_word := np.isin(values, list(words))).any():
            index = int(is_word.argmax())
            problem = "is not a number like the others: mend it, or set task.tokens=categories."
            raise rows.complain(index, f"{words[values[index]][:40]!r} {problem}")

    def _codes(self, table: Table, rows: "_Rows") -> np.ndarray:
        seen: dict[Any, int] = defaultdict(itertools.count().__next__)
        try:
            found = np.fromiter(map(seen.__getitem__, itertools.chain.from_iterable(rows)), dtype=np.int32)
        except TypeError as error:
            raise table.error(
                len(rows.counts) - 1, "its input is nested too deeply: give text, values, or lists of values."
            ) from error
        names = seen if self.layout.tokens in ("words", "chars") else map(usual_form, map(text_of, seen))
        codes = [self.codes[name.casefold() if self.layout.fold_case else name] for name in names]
        return np.array(codes, dtype=np.int32)[found]


class _Rows:
    """Gives each row's values in one flat list, and notes how many there are and how many form a step."""

    def __init__(self, table: Table, inputs: list[int], layout: Layout, are_events: bool = False) -> None:
        self.table, self.layout, self._are_events = table, layout, are_events
        self.columns = [table.columns[index] for index in inputs]
        self.counts = array("q")
        self.channels = 0

    def __iter__(self) -> Iterator[Iterable[Any]]:
        if self._are_events:  # a value in each column, so there is nothing to check row by row
            self.channels, self.counts = 1, array("q", [len(self.columns)]) * len(self.table.lines)
            return zip(*self.columns, strict=True)
        return self._checked()

    def _checked(self) -> Iterator[Iterable[Any]]:
        read, total = self._reader(), 0
        for row, cells in enumerate(zip(*self.columns, strict=True)):
            try:
                values, channels = read(row, cells)
            except ListError as error:
                raise self.table.error(row, str(error)) from error
            if values and channels != self.channels:
                if self.channels:
                    problem = (
                        f"its elements have {channels} values where the first row's have {self.channels}: mend it."
                    )
                    raise self.table.error(row, problem)
                self.channels = channels
            self.counts.append(len(values))
            check_size(self.table.path, row, total := total + len(values))
            yield values

    def complain(self, index: int, problem: str) -> FileError:
        """An error about the row that holds the value with this index."""
        return self.table.error(int(np.cumsum(self.counts).searchsorted(index, "right")), problem)

    def _reader(self) -> Callable[[int, Any], tuple[Any, int]]:
        if self.layout.tokens in ("words", "chars"):
            split = (
                tokens.words
                if self.layout.tokens == "words"
                else partial(tokens.characters, fold_case=self.layout.fold_case)
            )
            return partial(self._text, split)
        # The layout may come from a file in another format, so the cells have a say too.
        first = next(cell for cell in (*self.columns[0][:100], "") if cell is not None)
        listed = is_list(first) or (self.layout.in_one_cell and (is_written_list(first) or len(as_list(first)) > 1))
        return self._lists if len(self.columns) == 1 or listed else self._scalars

    def _text(self, split: Callable[[str], list[str]], row: int, cells: Any) -> tuple[Any, int]:
        if any(isinstance(cell, dict) for cell in cells):
            raise self.table.error(row, "its input is an object: give text or a list.")
        first, *others = (split(_as_text(cell)) for cell in cells)
        if first or any(others):
            for other in others:
                first += [tokens.SEPARATOR, *other]
        return first, 1

    def _scalars(self, row: int, cells: Any) -> tuple[Any, int]:
        return cells, 1

    def _lists(self, row: int, cells: Any) -> tuple[Any, int]:
        """Several columns of lists are channels of one sequence."""
        lists = list(map(as_list, cells))
        if len(set(map(len, lists))) > 1:
            raise self.table.error(
                row, "its columns are channels, yet differ in length: mend it, or join them with task.tokens=words."
            )
        steps = lists[0] if len(lists) == 1 else list(map(list, zip(*lists, strict=True)))
        if not steps or not isinstance(steps[0], list):
            return steps, 1
        if self.layout.channels_first and not self.table.steps_first:
            if any(not isinstance(channel, list) or len(channel) != len(steps[0]) for channel in steps):
                raise self.table.error(row, "its channels differ in length: give each the same number of values.")
            return list(itertools.chain.from_iterable(zip(*steps, strict=True))), len(steps)
        if any(not isinstance(step, list) or len(step) != len(steps[0]) for step in steps):
            raise self.table.error(row, "its elements differ in size: give each the same number of values.")
        return list(itertools.chain.from_iterable(steps)), len(steps[0])


def _as_text(cell: Any) -> str:
    if isinstance(cell, str) and cell.startswith(("['", '["')):
        with suppress(ListError):  # it is text, then
            cell = written_list(cell) or cell
    if is_list(cell):
        return " ".join(map(text_of, cell))
    return text_of(cell) if not isinstance(cell, str) else "" if cell in SHEET_ERRORS else cell
