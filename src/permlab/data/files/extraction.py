"""From a table's input columns to sequences."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from permlab.data.files import tokens
from permlab.data.files.layout import Layout
from permlab.data.files.table import FileError, Table, check_size
from permlab.data.files.values import NOT_AVAILABLE, as_list, is_list, looks_numeric, text_of, to_numbers
from permlab.data.sequences import Sequences
from permlab.spec import MAX_LENGTH


class Extractor:
    """Reads sequences. A token gets the same code in every file that it reads; `codes` lists them."""

    def __init__(self, layout: Layout, training: bool) -> None:
        self.layout = layout
        self._training = training
        self.codes: dict[str, int] = defaultdict(itertools.count().__next__)

    def __call__(self, table: Table, inputs: list[int]) -> Sequences:
        layout = self.layout
        rows = _Rows(table, inputs, layout)
        if layout.tokens == "numbers":
            values = self._numbers(table, rows)
            missing = np.isnan(values)
        else:
            values = self._codes(table, rows)
            padding = (NOT_AVAILABLE if layout.guessed else {"nan"}) if layout.numeric else set()
            missing = np.isin(
                values, [code for text, code in self.codes.items() if not text or text.lower() in padding]
            )
            if layout.numeric and layout.guessed and self._training:
                self._refuse_words(rows, np.where(missing, -1, values))
        fields, counts = rows.channels * layout.per_step, np.array(rows.counts)
        for row in np.flatnonzero(counts % fields)[:1]:
            raise table.error(
                row,
                f"its {counts[row]} values do not divide into elements of {fields}: check task.per_step and "
                "task.input.",
            )
        return _without_padding(
            table, Sequences(values.reshape(-1, fields), counts // fields), missing.reshape(-1, fields)
        )

    def _numbers(self, table: Table, rows: "_Rows") -> np.ndarray:
        return to_numbers(list(itertools.chain.from_iterable(rows)), table, rows.complain)

    def _refuse_words(self, rows: "_Rows", values: np.ndarray) -> None:
        words = {code: text for text, code in self.codes.items() if not (looks_numeric(text) or text.isdecimal())}
        for index in np.flatnonzero(np.isin(values, list(words)))[:1].tolist():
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
        names = seen if self.layout.tokens in ("words", "chars") else map(text_of, seen)
        codes = [self.codes[name.casefold() if self.layout.fold_case else name] for name in names]
        return np.array(codes, dtype=np.int32)[found]


class _Rows:
    """Gives each row's values in one flat list, and notes how many there are and how many form a step."""

    def __init__(self, table: Table, inputs: list[int], layout: Layout) -> None:
        self.table, self.layout = table, layout
        self.columns = [table.columns[index] for index in inputs]
        self.counts = array("q")
        self.channels = 0

    def __iter__(self) -> Iterator[Iterable[Any]]:
        read, total = self._reader(), 0
        for row, cells in enumerate(zip(*self.columns, strict=True)):
            values, channels = read(row, cells)
            self.channels = self.channels or channels
            if not values:
                raise self.table.error(row, "its sequence is empty. Fill it in, or remove the row.")
            if channels != self.channels:
                raise self.table.error(
                    row, f"its elements have {channels} values where the first row's have {self.channels}: mend it."
                )
            if len(values) > MAX_LENGTH * channels * self.layout.per_step:
                raise self.table.error(
                    row, f"its sequence is longer than the limit of {MAX_LENGTH:,} elements: shorten or remove it."
                )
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
        listed = is_list(first) or (self.layout.in_one_cell and len(as_list(first)) > 1)
        return self._lists if len(self.columns) == 1 or listed else self._scalars

    def _text(self, split: Callable[[str], list[str]], row: int, cells: Any) -> tuple[Any, int]:
        if any(isinstance(cell, dict) for cell in cells):
            raise self.table.error(row, "its input is an object: give text or a list.")
        texts = (" ".join(map(text_of, cell)) if is_list(cell) else cell for cell in cells)
        first, *others = (split(text if isinstance(text, str) else text_of(text)) for text in texts)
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
        if any(not isinstance(step, list) or len(step) != len(steps[0]) for step in steps):
            raise self.table.error(row, "its elements differ in size: give each the same number of values.")
        return list(itertools.chain.from_iterable(steps)), len(steps[0])


def _without_padding(table: Table, sequences: Sequences, missing: np.ndarray) -> Sequences:
    """Missing elements at the end make a row shorter, as in the UCR archive. Elsewhere they are an error."""
    if not missing.any():
        return sequences
    absent, starts = missing.all(1), sequences.starts
    lengths = sequences.lengths - np.add.reduceat(absent, starts, dtype=np.int64)
    steps = np.arange(len(missing)) - np.repeat(starts, sequences.lengths)
    for element in np.flatnonzero(
        missing.any(1) & (steps < np.repeat(lengths, sequences.lengths)) | (missing.any(1) & ~absent)
    )[:1]:
        raise table.error(
            int(starts.searchsorted(element, "right")) - 1,
            f"a value of element {steps[element] + 1} is missing. Fill it in, or remove the row.",
        )
    for row in np.flatnonzero(lengths == 0)[:1]:
        raise table.error(row, "its sequence is empty. Fill it in, or remove the row.")
    table.notes.append(
        f"{(lengths < sequences.lengths).sum():,} rows end in empty or NaN values, and are read as shorter sequences."
    )
    return Sequences(sequences.elements[~absent], lengths)
