"""permlab's own `Rows` as an example."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from permlab.adapters.parts import Elements, divided_at
from permlab.data.rows import Rows


class DataRows(Elements):
    """`fields` holds each field's tokens by their codes, unless the rows do. Times stay in their places."""

    def __init__(self, rows: Rows, separators: Sequence[Any], fields: Sequence[Sequence[str]]) -> None:
        self._rows, self._fields = rows, fields or ([rows.tokens] * rows.widths[0] if rows.tokens else [])
        codes = [code for field in self._fields[:1] for code, token in enumerate(field) if token in separators]
        stays = np.zeros(rows.size, bool) if rows.codes is None else np.isin(rows.codes[:, 0], codes)
        spans = zip(rows.starts, rows.lasts, strict=True)
        super().__init__([divided_at(stays[first : last + 1]) for first, last in spans], self._readable)
        self.held += ["the separators"] * bool(stays.any()) + ["the times"] * (rows.times is not None)

    def batch(self, rows: Sequence[int], orders: Sequence[np.ndarray]) -> Rows:
        chosen = self._rows.take(np.array(rows))
        elements = chosen.starts[chosen.owner] + np.concatenate(orders)
        return replace(chosen.with_elements(elements, chosen.lengths), times=chosen.times)

    def _readable(self, row: int, order: list[int]) -> list[Any]:
        chosen = self.batch([row], [np.array(order)])
        columns: list[list[Any]] = [] if chosen.codes is None else chosen.codes.T.tolist()
        columns = [
            [field[code] for code in codes] for field, codes in zip(self._fields, columns, strict=False)
        ] or columns
        columns += [] if chosen.values is None else chosen.values.T.tolist()
        return columns[0] if len(columns) == 1 else list(map(list, zip(*columns, strict=True)))
