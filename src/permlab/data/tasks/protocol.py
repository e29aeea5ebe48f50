"""What training asks of a task."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from permlab.data.seen_rows import SeenRows
from permlab.data.splits.stratified import SPLIT_RULES
from permlab.spec import Batch, Spec

if TYPE_CHECKING:
    from torch import Tensor

    from permlab.data.row_ids import RowIds


@dataclass(frozen=True)
class Coding:
    """How an earlier run turned its data into numbers: its spec, and what its encoding.json holds, if anything."""

    spec: Spec
    encoding: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """The `data.*` settings, with the run's `steps` and its own seed as `order_seed`.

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
    like: Coding | None = None  # of the weights that are to read these rows, if they are trained already
    coordinates: str | None = None  # "time" or "coupled", if the inputs are to hold such positions
    seen: SeenRows = field(default_factory=SeenRows)  # by those weights, which a split should keep out of its scores
    split_rules: int = SPLIT_RULES  # by which a file is split; a stored run is scored on the split that it had
    schema: dict[str, Any] | None = None  # that run's, by which its own files are read again
    keeps_copies: bool = False  # whether the test rows of the user's own split may be copies of its other rows


@dataclass(frozen=True, kw_only=True)
class Splits:
    """A task's data.

    `train(step)` yields the batches from that step on, so that a run can continue. The other splits are lists
    of batches of any size, so that each batch needs only the padding of its own rows.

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
    test_groups: Tensor | None = None  # rows that share a number are not independent, such as twins
    row_ids: list[RowIds] | None = None  # of the training, validation and test rows, if the task identifies them
    lengths: dict[int, list[Batch]] = field(default_factory=dict)  # further test sets, by length
    length_groups: dict[int, Tensor] = field(default_factory=dict)  # as `test_groups`, for those that have any
    details: dict[str, Any] = field(default_factory=dict)  # plain data, kept in result.json under "data"
    notes: list[str] = field(default_factory=list)  # lines that the run prints
    encoding: dict[str, Any] | None = None  # plain data for `permlab predict`
    no_ceiling: str | None = None  # the reason, where the task cannot vouch for one
    has_unmarked_padding: bool = False  # then reordering a row would move its padding, so nothing does

    def one_pass(self, most: float = math.inf) -> Iterator[Batch]:
        """The first `train_rows` training rows, or the first `most`."""
        rows_left = int(min(self.train_rows, most))
        for batch in self.train(0):
            yield batch.select(slice(max(1, rows_left)))
            rows_left -= batch.rows
            if rows_left <= 0:
                return

    def row_counts(self) -> dict[str, int]:
        """How many rows there are in all, and in each split."""
        validation, test, *further = (
            sum(batch.rows for batch in split) for split in (self.validation, self.test, *self.lengths.values())
        )
        counts = {"train_rows": self.train_rows, "validation_rows": validation, "test_rows": test}
        return {"rows": sum(counts.values()) + sum(further), **counts}


class Task(Protocol):
    """Anything that `task=` can name.

    Example:
        >>> class Mine:
        ...     def splits(self, settings):
        ...         return data.Sorted().splits(settings)
    """

    def splits(self, settings: DataSettings) -> Splits:
        """Draw or read the data."""
        ...
