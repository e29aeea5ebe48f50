"""The interface between a task and training: a task turns `DataSettings` into `Splits`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from permlab.data.seen_rows import SeenRows
from permlab.data.splits.stratified import SPLIT_RULES
from permlab.seeds import derive_seed
from permlab.spec import Batch, Spec

if TYPE_CHECKING:
    from torch import Tensor

    from permlab.data.row_ids import RowIds


@dataclass(frozen=True)
class Preprocessing:
    """How an earlier run turned its data into numbers: its `spec`, and the contents of its encoding.json, if any."""

    spec: Spec
    encoding: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """What a task needs to know to make its `Splits`: the `data.*` settings, and some facts about the run.

    Attributes:
        seed: Fixes which rows are drawn, or how a file is split.
        batch_size: The number of rows in a training batch.
        validation_rows: The number of validation rows, for a task that draws its own.
        test_rows: The same for the test rows.
        length_rows: The same for the rows of each further test length.
        steps: The number of training steps.
        order_seed: The run's own seed, which fixes the order of the training batches.
        preprocessing: If the weights are already trained, the encoding that they expect.
        coordinates: "time" or "coupled", if the inputs must hold such positions.
        seen: The rows that those weights have seen, which must stay out of the scores.
        split_rules: The version of the rules by which a file is split. A stored run keeps its own.
        schema: A stored run's schema, by which its files are read again.
        keeps_copies: Whether the test rows of the user's own split may be copies of its other rows.

    Example:
        >>> splits = data.Sorted().splits(data.DataSettings(batch_size=32, test_rows=100))
        >>> next(splits.train(0)).rows
        32
    """

    seed: int = 0
    batch_size: int = 64
    validation_rows: int = 1000
    test_rows: int = 4000
    length_rows: int = 1000
    steps: int = 1
    order_seed: int = 0
    preprocessing: Preprocessing | None = None
    coordinates: str | None = None
    seen: SeenRows = field(default_factory=SeenRows)
    split_rules: int = SPLIT_RULES
    schema: dict[str, Any] | None = None
    keeps_copies: bool = False


@dataclass(frozen=True, kw_only=True)
class Splits:
    """A task's training, validation and test data.

    Validation and test data are lists of batches of any size, so that each batch needs only its own rows' padding.

    Attributes:
        spec: The shape of the inputs and targets.
        train: `train(step)` yields the training batches from that step on, so that a run can be resumed.
        train_rows: The number of training rows.
        validation: The validation batches.
        test: The test batches.
        test_groups: A number for each test row. Rows that share one are not independent.
        row_ids: Hashes of the training, validation and test rows, if the task identifies its rows itself.
        lengths: Further test sets, by their length.
        length_groups: Like `test_groups`, for those further test sets that have groups.
        details: Plain data, which result.json keeps under "data".
        notes: Lines that the run prints.
        encoding: Plain data, from which `permlab predict` learns how to read new rows.
        no_ceiling: Why the best score of a blind model cannot be computed, if it cannot.
        has_unmarked_padding: Whether rows have padding that `valid` does not mark. They are then never reordered.

    Example:
        >>> splits = data.Sorted().splits(data.DataSettings(test_rows=100))
        >>> sum(batch.rows for batch in splits.test)
        100
    """

    spec: Spec
    train: Callable[[int], Iterator[Batch]]
    train_rows: int
    validation: list[Batch]
    test: list[Batch]
    test_groups: Tensor | None = None
    row_ids: list[RowIds] | None = None
    lengths: dict[int, list[Batch]] = field(default_factory=dict)
    length_groups: dict[int, Tensor] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    encoding: dict[str, Any] | None = None
    no_ceiling: str | None = None
    has_unmarked_padding: bool = False

    def one_pass(self, most: float = math.inf) -> Iterator[Batch]:
        """Yield batches with the first `train_rows` training rows, or with the first `most` if those are fewer."""
        rows_left = int(min(self.train_rows, most))
        for batch in self.train(0):
            yield batch.select(slice(max(1, rows_left)))
            rows_left -= batch.rows
            if rows_left <= 0:
                return

    def row_counts(self) -> dict[str, int]:
        """Return the number of rows in all, and in each split."""
        validation, test, *further = (
            sum(batch.rows for batch in split) for split in (self.validation, self.test, *self.lengths.values())
        )
        counts = {"train_rows": self.train_rows, "validation_rows": validation, "test_rows": test}
        return {"rows": sum(counts.values()) + sum(further), **counts}


class Task(Protocol):
    """Anything that `task=` can name: an object with a method `splits`.

    Example:
        >>> class Mine:
        ...     def splits(self, settings):
        ...         return data.Sorted().splits(settings)
    """

    def splits(self, settings: DataSettings) -> Splits:
        """Draw or read the data."""
        ...


# One pass over the training rows: their order, and a function that makes a batch of some of them
Epoch = tuple[np.ndarray, Callable[[np.ndarray], Batch]]


def epoch_batches(
    draw_epoch: Callable[[np.random.Generator], Epoch], rows: int, batch_size: int, seed: int, step: int
) -> Iterator[Batch]:
    """Yield training batches from `step` on, without end, as `Splits.train` must for a fixed number of `rows`.

    Each epoch is drawn from a generator of its own, and its last batch is filled up with its first rows.
    """
    steps_per_epoch = -(-rows // batch_size)
    first_epoch, skipped = divmod(step, steps_per_epoch)
    for epoch in itertools.count(first_epoch):
        order, make_batch = draw_epoch(np.random.default_rng(derive_seed(seed, "order", epoch)))
        yield from map(make_batch, np.resize(order, (steps_per_epoch, batch_size))[skipped:])
        skipped = 0
