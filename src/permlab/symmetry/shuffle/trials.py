"""Calling the model on rows in other orders, in full batches and within a budget."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from permlab.errors import PredictError, SettingError, describe
from permlab.seeds import derive_seed
from permlab.symmetry.adapters import Adapter, call
from permlab.symmetry.budget import Budget, Spent
from permlab.symmetry.inputs.elements import PADDING, Elements
from permlab.symmetry.outputs import as_array, precision_of

Version = tuple[int, np.ndarray]  # a row in some order: position k holds what was at position order[k]


class Trials:
    """The model and its rows. `queue` has the rows in a random order, so that a budget reaches a fair sample."""

    def __init__(self, adapter: Adapter, elements: Elements, budget: Budget, batch_size: int, seed: int) -> None:
        self.adapter = adapter
        self.elements = elements
        self.budget = budget
        self.batch_size = batch_size
        self._seed = seed
        self.lengths = np.array([(each != PADDING).sum() for each in elements.parts])
        self.queue: list[int] = self.source("rows").permutation(len(self.lengths)).tolist()
        self.precision = 0.0  # the outputs' relative rounding error, or 0 while they have been no floats
        self.check_first: Callable[[list[np.ndarray]], None] | None = None  # gets the first batch's outputs

    def source(self, *purpose: int | str) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self._seed, *purpose))

    def too_small_a_budget(self) -> SettingError:
        return SettingError(f"The budget, {self.budget}, did not cover one row's reorderings: raise it.")

    def ask(self, versions: Iterable[Version], share: float = np.inf) -> Iterator[np.ndarray]:
        """Yield an output for each version, until the budget ends, or that `share` of it."""
        remaining = iter(versions)
        with suppress(Spent):
            while self.budget.share_used < share or not self.budget.calls:
                batch = list(itertools.islice(remaining, self.batch_size))
                if not batch:
                    return
                # A model that packs its rows may need the longest first.
                by_length = (-self.lengths[[row for row, _ in batch]]).argsort(kind="stable")
                outputs = self._by_row(self._predict([batch[index] for index in by_length]), len(batch))
                if self.check_first and self.budget.calls == 1:
                    self.check_first(outputs)
                yield from (outputs[index] for index in by_length.argsort())

    def measure(
        self, rows: list[int], orders_of: Callable[[int], Any], share: float = np.inf
    ) -> Iterator[tuple[int, list[np.ndarray]]]:
        """Yield each row that the budget reaches, with its output in each order. Equal orders share one output."""
        waiting = deque[tuple[int, list[int]]]()

        def versions() -> Iterator[Version]:
            for row in rows:
                orders = orders_of(row)
                index_of: dict[bytes, int] = {}
                indices = [index_of.setdefault(order.tobytes(), len(index_of)) for order in orders]
                waiting.append((row, indices))
                yield from ((row, orders[indices.index(index)]) for index in index_of.values())

        outputs = []
        shapes = set()
        for output in self.ask(versions(), share):
            outputs.append(output)
            shapes.add(output.shape)
            if len(shapes) > 1:
                raise SettingError(
                    "predict gave outputs of different sizes. Make it return one size for all rows, or if it gives a "
                    'score for each element, pass output="choice".'
                )
            if len(outputs) > max(waiting[0][1]):
                row, indices = waiting.popleft()
                yield row, [outputs[index] for index in indices]
                outputs = []

    def _predict(self, batch: list[Version]) -> Any:
        inputs = self.elements.batch(*zip(*batch, strict=True))
        try:
            with self.budget.call(len(batch)):
                return call(self.adapter, inputs)
        except Exception as error:
            by_row = dict(batch)
            with suppress(Spent):
                for version in by_row.items() if len(by_row) > 1 else ():
                    self._predict([version] * 2)  # which raises, if that row is to blame
            row = batch[0][0]
            which = f" on row {row}, of {self.lengths[row]:,} elements" if len(by_row) == 1 else ""
            raise PredictError(
                f"predict raised {describe(error).rstrip('.')}{which}. It must take a batch of rows, in the form of X, "
                "and return an output for each. If it cannot take some elements in other positions, pass fixed=."
            ) from error

    def _by_row(self, returned: Any, rows: int) -> Any:
        """An array for each row. Of a tuple it takes the first output, and of a dict the logits or the labels."""
        if isinstance(returned, tuple) and len(getattr(returned[0], "shape", ())) == 2 and len(returned[0]) == rows:
            returned = returned[0]
        if isinstance(returned, Mapping):
            keys = [key for key in ("logits", "label") if key in returned] or list(returned)
            if len(keys) != 1 and "logits" not in keys:
                raise SettingError(f"predict gave a dict of {keys}. Pass a function that returns the one to test.")
            returned = returned[keys[0]]
        is_list = isinstance(returned, list | tuple)
        outputs = returned if is_list else as_array(returned)
        count = len(outputs) if is_list or outputs.ndim else 0
        if rows == 1 and count != 1:  # it was squeezed
            outputs = [outputs]
        elif count != rows:
            raise SettingError(f"predict gave {count} outputs for {rows} rows. Make it return one for each row.")
        if isinstance(outputs, np.ndarray) and outputs.dtype != object:
            if outputs.dtype.kind == "f":
                self.precision = max(self.precision, precision_of(returned))
            # A copy, since many small tensors that stay alive would fragment the memory.
            outputs = np.array(outputs[:, 0] if outputs.shape[1:] == (1,) else outputs)
            return [outputs[row, ...] for row in range(rows)]
        arrays = [as_array(_label_in(each)) for each in outputs]
        floats = [each.ravel() for each in arrays if each.dtype.kind == "f"]
        if floats:
            self.precision = max(self.precision, precision_of(np.concatenate(floats) if is_list else returned))
        return [each.reshape(()) if each.shape == (1,) else each for each in arrays]


def _label_in(output: Any) -> Any:
    """A Hugging Face pipeline gives a dict for each row, or one for each class."""
    if isinstance(output, list) and output and isinstance(output[0], Mapping) and {*output[0]} == {"label", "score"}:
        return max(output, key=lambda each: each["score"])["label"]
    if isinstance(output, Mapping) and ("label" in output or "labels" in output):
        return output["label"] if "label" in output else output["labels"][0]
    return output
