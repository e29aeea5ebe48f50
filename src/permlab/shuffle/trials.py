"""Trying each row in its reorderings, in full batches and within a budget."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from permlab.adapters.parts import PADDING, Elements
from permlab.budget import Budget, Spent
from permlab.errors import PredictError, SettingError, describe
from permlab.phrases import counted
from permlab.seeds import derive_seed
from permlab.shuffle.answers import outputs_of
from permlab.shuffle.orders import reaches, trial_orders

Version = tuple[int, np.ndarray]  # a row in some order: place k holds what was in place order[k]

_SHARE_FOR_SCORES = 0.8  # of a budget; the rest is for finding where order matters, and for making flips small
_FAINT = 3e-5  # of the outputs' spread: what float32 may blur inside a model, whatever type it returns


class Trials:
    """Holds `outputs` (rows, orders, ...) for the `rows` that were tested. `kinds` says which orders are which."""

    def __init__(
        self, call: Callable[[Any], Any], elements: Elements, budget: Budget, size: int, shuffles: int, seed: int
    ) -> None:
        self._call, self.elements, self._budget = call, elements, budget
        self._size, self._shuffles, self._seed = size, shuffles, seed
        self.lengths = np.array([(each != PADDING).sum() for each in elements.parts])
        self.rounding = 0.0  # the share of an output's size that may be rounding
        self._limits = reaches(int((elements.parts[elements.longest] >= 0).sum()))
        self.kinds = {"shuffled": slice(1, 1 + shuffles), "reversed": slice(1 + shuffles, 2 + shuffles)}
        for column, limit in enumerate(self._limits, 2 + shuffles):
            self.kinds[f"moved at most {counted(limit, 'place')}"] = slice(column, column + 1)
        # Rows come in a random order, so that those which a budget reaches are a fair sample.
        queue = self.source("rows").permutation(len(self.lengths)).tolist()
        self.rows, outputs = self.measure(queue, self.orders, _SHARE_FOR_SCORES)
        if not self.rows:
            raise SettingError(f"The budget, {budget}, did not cover one row's reorderings: raise it.")
        self._faint = 0.0
        if self.rounding and (_finite(outputs) % 1).any():  # whole numbers are exact
            low, high = np.percentile(_finite(outputs[:, 0]), [10, 90])
            self._faint = _FAINT * float(high - low or abs(high)) or np.finfo(float).tiny
        self.outputs = self.settled(outputs, outputs[:, :1])

    def source(self, *purpose: int | str) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self._seed, *purpose))

    def orders(self, row: int) -> np.ndarray:
        return trial_orders(self.elements.parts[row], self._shuffles, self._limits, self.source("orders", row))

    def ask(self, versions: Iterable[Version], share: float = np.inf) -> Iterator[np.ndarray]:
        """An output for each version. They end early if the budget does, or that `share` of it."""
        remaining = iter(versions)
        with suppress(Spent):
            while (batch := list(itertools.islice(remaining, self._size))) and self._budget.share_used < share:
                # A model that packs its rows may need the longest first.
                by_length = (-self.lengths[[row for row, _ in batch]]).argsort(kind="stable")
                outputs, rounding = outputs_of(self._predict([batch[at] for at in by_length]), len(batch))
                self.rounding = max(self.rounding, rounding)
                yield from outputs[by_length.argsort()]

    def _predict(self, batch: list[Version]) -> Any:
        inputs, by_row = self.elements.batch(*zip(*batch, strict=True)), dict(batch)
        try:
            with self._budget.call(len(batch)):
                return self._call(inputs)
        except Exception as error:
            with suppress(Spent):
                for version in by_row.items() if len(by_row) > 1 else ():
                    self._predict([version] * 2)  # which raises, if that row is to blame
            which = f" on row {batch[0][0]}, of {self.lengths[batch[0][0]]:,} elements" if len(by_row) == 1 else ""
            raise PredictError(
                f"predict raised {describe(error).rstrip('.')}{which}. It gets batches of the rows of X, in X's form "
                "and in other orders. fixed= keeps positions in place."
            ) from error

    def measure(self, rows: list[int], orders_of: Callable[[int], Any], share: float) -> tuple[list[int], np.ndarray]:
        """The rows that a share of the budget reaches, and their outputs in each of their orders."""
        columns: dict[int, list[int]] = {}

        def versions() -> Iterator[Version]:
            for row in rows:
                orders, numbers = orders_of(row), dict[bytes, int]()
                columns[row] = [numbers.setdefault(order.tobytes(), len(numbers)) for order in orders]
                yield from ((row, orders[columns[row].index(number)]) for number in numbers.values())

        answered, by_row = list(self.ask(versions(), share)), {}
        if len({np.shape(each) for each in answered}) > 1:
            raise SettingError("predict gave other numbers of scores for other batches. Give one for each class.")
        remaining = iter(answered)
        for row, which in columns.items():
            if len(own := list(itertools.islice(remaining, max(which) + 1))) > max(which):
                by_row[row] = [own[at] for at in which]
        return sorted(by_row), np.array([by_row[row] for row in sorted(by_row)])

    def settled(self, outputs: np.ndarray, plain: np.ndarray) -> np.ndarray:
        """Of (rows, orders, ...). An output that differs from the `plain` one by rounding alone is that one."""
        if not self._faint:
            return outputs
        tolerance = np.maximum(self.rounding * abs(_finite(plain)), self._faint)
        is_close = abs(_finite(outputs) - _finite(plain)) <= tolerance
        return np.where(is_close.all(2, keepdims=True) if outputs.ndim > 2 else is_close, plain, outputs)


def _finite(outputs: np.ndarray) -> np.ndarray:
    """Classes that are ruled out may score minus infinity."""
    return np.nan_to_num(outputs, neginf=0.0)
