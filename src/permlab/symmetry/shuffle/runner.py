"""Call the model on reordered rows, in full batches and within a budget."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from permlab.data.rows import factorised
from permlab.errors import PredictError, SettingError, describe
from permlab.phrases import counted
from permlab.seeds import derive_seed
from permlab.symmetry.adapters import Adapter, call
from permlab.symmetry.budget import Budget, BudgetSpent
from permlab.symmetry.inputs.elements import PADDING, Elements, count_movable, sorted_within
from permlab.symmetry.outputs import split_by_row

RowOrder = tuple[int, np.ndarray]  # a row's index and an order, in which position k holds what was at order[k]


class ModelRunner:
    """Gives the model's outputs for rows in any order.

    Attributes:
        lengths: The number of elements in each row, without padding.
        queue: The indices of the rows in a random order, so that a budget reaches a fair sample of them.
        kinds: The name of each kind of reordering, and the slice of `standard_orders` that is of that kind.
        precision: The relative rounding error of the outputs so far, or 0 if they held no floats.
        check_first_batch: A function that is called with the outputs of the first batch, and may raise.
    """

    def __init__(
        self, adapter: Adapter, elements: Elements, budget: Budget, batch_size: int, shuffles: int, seed: int
    ) -> None:
        self.adapter = adapter
        self.elements = elements
        self.budget = budget
        self.batch_size = batch_size
        self._shuffles = shuffles
        self._seed = seed
        self.lengths = np.array([(parts != PADDING).sum() for parts in elements.parts])
        self.queue: list[int] = self.rng("rows").permutation(len(self.lengths)).tolist()
        self.precision = 0.0
        self.check_first_batch: Callable[[list[np.ndarray]], None] | None = None

        longest = max(map(count_movable, elements.parts))
        self._distances = [2**power for power in range((longest - 2).bit_length())]  # all that are below longest - 1
        local_shuffles = [f"moved at most {counted(distance, 'position')}" for distance in self._distances]
        self.kinds = {"shuffled": slice(1, 1 + shuffles)}
        for column, name in enumerate(["reversed", *local_shuffles], 1 + shuffles):
            self.kinds[name] = slice(column, column + 1)

    def rng(self, *purpose: int | str) -> np.random.Generator:
        """Return a random generator that depends only on the seed and the purpose."""
        return np.random.default_rng(derive_seed(self._seed, *purpose))

    def standard_orders(self, row: int) -> np.ndarray:
        """Return the orders in which every row is tested. They are the same each time for a given row."""
        return draw_orders(self.elements.parts[row], self._shuffles, self._distances, self.rng("orders", row))

    def budget_error(self) -> SettingError:
        return SettingError(f"The budget of {self.budget} is too small to test even one row: raise it.")

    def outputs(self, row_orders: Iterable[RowOrder], budget_share: float = np.inf) -> Iterator[np.ndarray]:
        """Yield an output for each reordered row. Stop early when the budget, or that share of it, is used up."""
        remaining = iter(row_orders)
        with suppress(BudgetSpent):
            while self.budget.share_used < budget_share or not self.budget.calls:
                batch = list(itertools.islice(remaining, self.batch_size))
                if not batch:
                    return
                # A model that packs its rows may need the longest first.
                by_length = (-self.lengths[[row for row, _ in batch]]).argsort(kind="stable")
                outputs, precision = split_by_row(self._predict([batch[index] for index in by_length]), len(batch))
                self.precision = max(self.precision, precision)
                if self.check_first_batch and self.budget.calls == 1:
                    self.check_first_batch(outputs)
                for index in by_length.argsort():
                    yield outputs[index]

    def outputs_by_row(
        self, rows: list[int], orders_of: Callable[[int], Any], budget_share: float = np.inf
    ) -> Iterator[tuple[int, list[np.ndarray]]]:
        """Yield each row that the budget covers, with an output for each order. Equal orders share one output."""
        plans = ((row, *factorised(order.tobytes() for order in orders_of(row))) for row in rows)
        # Batches span rows, so the calls read ahead of the loop below.
        plans_to_call, plans_to_collect = itertools.tee(plans)
        row_orders = ((row, np.frombuffer(order, int)) for row, _, distinct in plans_to_call for order in distinct)
        outputs = self.outputs(row_orders, budget_share)

        shapes = set()
        for row, indices, distinct in plans_to_collect:
            row_outputs = list(itertools.islice(outputs, len(distinct)))
            if len(row_outputs) < len(distinct):
                return
            shapes |= {output.shape for output in row_outputs}
            if len(shapes) > 1:
                raise SettingError(
                    "predict returned outputs of different sizes. Make it return one size for all rows, or if it gives "
                    'a score for each element, pass output="choice".'
                )
            # These are views of whole batches. An array for each row would fragment the memory.
            yield row, [row_outputs[index] for index in indices]

    def _predict(self, batch: list[RowOrder]) -> Any:
        inputs = self.elements.batch(*zip(*batch, strict=True))
        try:
            with self.budget.call(len(batch)):
                return call(self.adapter, inputs)
        except Exception as error:
            order_by_row = dict(batch)
            where = ""
            if len(order_by_row) == 1:
                (row,) = order_by_row
                where = f" on row {row}, of {self.lengths[row]:,} elements"
            else:
                # Try each row alone, so that the error names the one that fails. Some models need two rows in a batch.
                with suppress(BudgetSpent):
                    for row_order in order_by_row.items():
                        self._predict([row_order] * 2)
            raise PredictError(
                f"predict raised {describe(error).rstrip('.')}{where}. It must take a batch of rows in the form of X, "
                "and return an output for each row. If some elements must not move, list their positions in fixed=."
            ) from error


def draw_orders(parts: np.ndarray, shuffles: int, distances: list[int], rng: np.random.Generator) -> np.ndarray:
    """Return a row's orders, as (orders, positions).

    They are the given order, `shuffles` full shuffles, the reversal, and for each of the `distances` a shuffle in which
    no element moves further than that.
    """
    count = count_movable(parts)
    positions = np.arange(count)
    # With noise below distance + 1, an element can only pass those that lie within the distance.
    local_keys = [positions + (distance + 1) * rng.random(count) for distance in distances]
    return sorted_within(parts, np.array([positions, *rng.random((shuffles, count)), -positions, *local_keys]))
