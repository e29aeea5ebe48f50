"""Keeping the rows that a run's weights have seen out of its scores, for any kind of task."""

from dataclasses import replace

import numpy as np

from permlab.data import FileTask, Splits, SyntheticTask, Text
from permlab.data.row_ids import RowIds, ids_of_batches
from permlab.data.seen_rows import MAX_STRAY_SHARE, SeenRows, without_seen_rows
from permlab.data.splits.stratified import TEST, VALIDATION
from permlab.data.tasks.lone_test_file import LoneTestFile
from permlab.runs.plan import Plan
from permlab.training import TaskData
from permlab.training.builders import has_natural_repeats
from permlab.training.row_record import row_ids_of
from permlab.training.users_datamodule import DataModuleTask

_OWN_SPLIT_REMEDY = (
    "Make the splits disjoint, and the same each time that they are made (in a DataModule, at each call of `setup`). "
    "If new data would repeat the training rows too, write `_natural_repeats_: true` in the task's YAML."
)


def held_out_splits(data: TaskData, plan: Plan, seen: SeenRows, sides: tuple[int, ...] = (VALIDATION, TEST)) -> Splits:
    """The data's splits, without the rows on these `sides` that are training rows too, or that were `seen` before.

    Raise LeakError where the rest would not give a fair score. A synthetic task is not checked.
    """
    task, splits = data.task, data.splits
    if isinstance(task, SyntheticTask):
        return splits
    is_file = isinstance(task, FileTask | LoneTestFile)
    splits = replace(splits, row_ids=_row_ids(data, plan), notes=[*splits.notes, *seen.caveats()])
    checks_own_split = not (is_file or isinstance(task, Text) or has_natural_repeats(plan))  # permlab splits those
    for side in sides:
        if checks_own_split:
            # Without patience, the validation rows have no say in the weights. Many DataModules also test on them.
            training, validation, _ = row_ids_of(splits)
            counts_validation = side == TEST and plan.config["trainer"]["patience"]
            own = SeenRows().with_run([training, validation] if counts_validation else [training])
            splits = without_seen_rows(splits, side, own, _OWN_SPLIT_REMEDY, MAX_STRAY_SHARE)
        if is_file:
            splits = without_seen_rows(splits, side, seen, "Give rows that are new to them.")
        else:
            splits = without_seen_rows(splits, side, seen, "Keep those rows in the training split.", MAX_STRAY_SHARE)
    return splits


def _row_ids(data: TaskData, plan: Plan) -> list[RowIds]:
    """Those that the task gives, or else those of its tensors."""
    splits, counts = data.splits, data.splits.row_counts()
    ids = splits.row_ids
    has_ids_of_tensors = isinstance(data.task, DataModuleTask)
    if not ids or (len(ids[VALIDATION]), len(ids[TEST])) != (counts["validation_rows"], counts["test_rows"]):
        ids = [ids_of_batches(batches) for batches in (splits.one_pass(), splits.validation, splits.test)]
        has_ids_of_tensors = True
    if not (has_ids_of_tensors and has_natural_repeats(plan)):
        return ids
    # With a group for each row, equal rows count as natural repeats and not as copies.
    return [replace(each, group=np.arange(len(each)) * len(ids) + side) for side, each in enumerate(ids)]
