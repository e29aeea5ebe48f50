"""Rows of any lengths: texts, pairs of texts, and lists of anything."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from permlab.adapters.padding import padding_in
from permlab.adapters.parts import PADDING, WHAT_TO_PASS, Elements, Options, are_numbers, as_array, divided_at
from permlab.errors import SettingError
from permlab.limits import Limit

_BETWEEN_TEXTS = "\x1e"  # joins the texts of a row that is a dict


class Items(Elements):
    """In a list, a Series, a DataFrame or an array. `separators` stay, and divide a row into parts."""

    def __init__(self, container: Any, options: Options, separators: Sequence[Any]) -> None:
        self._container, self._has_steps = container, len(getattr(container, "shape", ())) > 1
        self._has_steps &= not hasattr(container, "columns") or len(container.columns) > 1
        cells = np.asarray(container) if hasattr(container, "columns") else container
        self.rows = list(cells[:, 0] if hasattr(container, "columns") and not self._has_steps else cells)
        texts = list(map(_text_of, self.rows))
        for number, (row, text) in enumerate(zip(self.rows, texts, strict=True)):
            if text is None and not isinstance(row, list | tuple) and not getattr(row, "ndim", 0):
                raise SettingError(f"Row {number} is {row!r:.40}, which is no sequence. {WHAT_TO_PASS}")
        are_texts = any(text is not None for text in texts)
        form, own = ("texts", ["tokens"]) if are_texts else ("a list of rows", ["pad", "mask"])
        options.refuse_all_but(form, "separators", *own)
        Limit(one_of=("words", "chars")).check("tokens", options.tokens)
        marks = "|".join(map(re.escape, [_BETWEEN_TEXTS, *sorted(map(str, separators), key=len, reverse=True)]))
        element = rf"(?:(?!{marks})\S)+" if options.tokens == "words" else "."
        self._element, staying = re.compile(f"({marks}|{element})", re.DOTALL), {_BETWEEN_TEXTS, *separators}
        pairs = zip(self.rows, texts, strict=True)
        self.items = [row if text is None else self._element.findall(text) for row, text in pairs]
        found = [[isinstance(item, str | int | np.integer) and item in staying for item in row] for row in self.items]
        unit = {"words": "words", "chars": "characters"}[options.tokens] if are_texts else "items"
        super().__init__([divided_at(np.array(each, bool)) for each in found], self._arranged, unit)
        self.held += ["the separators"] * any(map(any, found))
        if self._has_steps or (not are_texts and are_numbers(self.rows)):
            padded = padding_in(np.stack(list(map(as_array, self.rows))), options)
            self.parts = list(np.where(padded.real, self.parts, PADDING))
            self.held, self.question = [*self.held, *padded.held], padded.question
        elif options.pad not in ("auto", None) or options.has_mask:
            raise SettingError("pad= and mask= are for rows of numbers that have one length. Pass these unpadded.")

    def _arranged(self, number: int, order: list[int]) -> Any:
        row, items = self.rows[number], self.items[number]
        if (text := _text_of(row)) is None:
            kind = tuple if isinstance(row, tuple) else list
            return kind(row[at] for at in order) if isinstance(row, list | tuple) else row[order]
        pieces = self._element.split(text)  # the spaces stay where they are
        pieces[1::2] = [items[at] for at in order]
        if isinstance(row, str):
            return "".join(pieces)
        names = [name for name, value in row.items() if isinstance(value, str)]
        return dict(row) | dict(zip(names, "".join(pieces).split(_BETWEEN_TEXTS), strict=True))

    def batch(self, rows: Sequence[int], orders: Sequence[np.ndarray]) -> Any:
        arranged, container = super().batch(rows, orders), self._container
        if isinstance(container, list | tuple):
            return arranged
        cells = np.stack(arranged) if self._has_steps else np.fromiter(arranged, object, len(arranged))
        if hasattr(container, "columns"):
            return type(container)(cells, columns=container.columns)
        return (
            type(container)(cells, name=container.name) if hasattr(container, "iloc") else cells.astype(container.dtype)
        )


def _text_of(row: Any) -> str | None:
    if isinstance(row, Mapping):
        return _BETWEEN_TEXTS.join(value for value in row.values() if isinstance(value, str)) or None
    return row if isinstance(row, str) else None
