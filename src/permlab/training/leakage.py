"""Knowing which rows a run's weights have seen, and keeping those rows out of its scores.

`permlab audit --data` uses this module, so it imports Lightning only within the functions that need it.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from permlab.data import FileTask, Splits, SyntheticTask, Text
from permlab.data.row_ids import RowIds, ids_of_batches
from permlab.data.seen_rows import MAX_STRAY_SHARE, LeakError, SeenRows
from permlab.data.splits.stratified import SPLIT_RULES, TEST, VALIDATION
from permlab.data.tasks.file_task import as_paths
from permlab.data.tasks.lone_test_file import LoneTestFile
from permlab.data.unseen_splits import without_seen_rows
from permlab.errors import PermlabError
from permlab.runs.folder import StoredRun
from permlab.runs.integrity import file_checksum
from permlab.runs.plan import Plan, renamed
from permlab.training.trust import targets_in

if TYPE_CHECKING:
    from permlab.training.datamodule import TaskData

_NO_ROWS = RowIds.of(np.zeros(0, np.uint64))
_OVERLAPPING_SPLITS_REMEDY = (
    "Make the splits disjoint, and the same each time that they are made (in a DataModule, at each call of `setup`). "
    "If new data would repeat the training rows too, write `_natural_repeats_: true` in the task's YAML."
)

# Keeping seen rows out of the scores


def splits_without_leaks(
    data: TaskData, plan: Plan, seen: SeenRows, subsets: tuple[int, ...] = (VALIDATION, TEST)
) -> Splits:
    """Return the data's splits, without the validation and test rows that are training rows or were `seen` before.

    Only the named `subsets` are changed, and those of a synthetic task are not checked. Raise LeakError if the
    remaining rows would not give a fair score.
    """
    task = data.task
    if isinstance(task, SyntheticTask):
        return data.splits
    splits = replace(data.splits, row_ids=_identify_rows(data, plan), notes=[*data.splits.notes, *seen.caveats()])
    is_file = isinstance(task, FileTask | LoneTestFile)
    is_split_by_permlab = is_file or isinstance(task, Text)
    for subset in subsets:
        if not (is_split_by_permlab or plan.has_natural_repeats):
            # Without patience, validation does not affect the weights. Many DataModules test on their validation rows.
            training, validation, _ = row_ids_of(splits)
            used = [training, validation] if subset == TEST and plan.config["trainer"]["patience"] else [training]
            seen_in_this_run = SeenRows().with_run(used)
            splits = without_seen_rows(splits, subset, seen_in_this_run, _OVERLAPPING_SPLITS_REMEDY, MAX_STRAY_SHARE)
        if is_file:
            splits = without_seen_rows(splits, subset, seen, "Give rows that the weights have not seen.")
        else:
            splits = without_seen_rows(splits, subset, seen, "Keep those rows in the training split.", MAX_STRAY_SHARE)
    return splits


def _identify_rows(data: TaskData, plan: Plan) -> list[RowIds]:
    """Return the row ids of each split: the task's own if they match its rows, or else hashes of its tensors."""
    from permlab.training.users_datamodule import DataModuleTask

    splits = data.splits
    counts = splits.row_counts()
    ids = splits.row_ids
    are_tensor_hashes = isinstance(data.task, DataModuleTask)
    if not ids or (len(ids[VALIDATION]), len(ids[TEST])) != (counts["validation_rows"], counts["test_rows"]):
        ids = [ids_of_batches(batches) for batches in (splits.one_pass(), splits.validation, splits.test)]
        are_tensor_hashes = True
    if are_tensor_hashes and plan.has_natural_repeats:
        # With each row in a group of its own, equal rows count as natural repeats and not as copies.
        return [replace(rows, group=np.arange(len(rows)) * len(ids) + subset) for subset, rows in enumerate(ids)]
    return ids


def row_ids_of(splits: Splits) -> list[RowIds]:
    """Return the ids of the training, validation and test rows. They are empty for a synthetic task."""
    return splits.row_ids or [_NO_ROWS] * 3


# The rows that a stored run has seen


def find_unseen_rows(run: StoredRun, file: Path, ids: RowIds) -> tuple[np.ndarray, list[str]]:
    """Return for each row of `file` whether it is known to be new to the run, and notes on what was not checked."""
    try:
        seen = seen_by(run, [file])
        return seen.subsets_of(ids) == TEST, seen.caveats()
    except LeakError as error:
        return np.zeros(len(ids), bool), [str(error)]


def seen_at_start(run: StoredRun) -> SeenRows:
    """Return the rows that the run's initial weights had seen. There are none unless it used `init_from`."""
    if run.has(run.folder.row_ids):
        return seen_by(run).earlier
    source = run.plan.config["init_from"]
    return SeenRows(unknown=(Path(source).name,) if source else ())


def seen_by(run: StoredRun, scored_files: Sequence[Path] = (), other_files: Sequence[Path] = ()) -> SeenRows:
    """Return the rows that a run's trained weights have seen.

    A run of format 1 has no record of its rows, so its data files are read again. They are looked for at their old
    paths, and among `scored_files` and `other_files`. If they are gone, the result lists the run as unknown, unless one
    of the `scored_files` is or has replaced a training file: then LeakError is raised.
    """
    if run.has(run.folder.row_ids):
        return SeenRows.from_arrays(run.arrays(run.folder.row_ids))

    earlier = seen_at_start(run)
    config = run.plan.config
    targets = targets_in(config, "task")
    checksums = run.plan.fingerprint.data  # by the path that each data file had
    is_synthetic = not checksums and all(target.startswith("permlab.data.") for target in targets)
    if is_synthetic:
        return earlier

    candidates = filter(Path.is_file, [*map(Path, checksums), *scored_files, *other_files])
    by_checksum = {file_checksum(file): str(file) for file in candidates}
    current_paths = {path: by_checksum[checksum] for path, checksum in checksums.items() if checksum in by_checksum}
    path_setting = config["task"].get("path")
    training_paths = set(map(str, as_paths(path_setting))) if path_setting else set(checksums)
    if targets <= {"permlab.data.FileTask", "permlab.data.Text"} and training_paths <= current_paths.keys():
        with suppress(PermlabError):  # this release may refuse a file that an earlier one read
            return earlier.with_run(_recover_row_ids(run, current_paths))

    for file in filter(Path.is_file, scored_files):
        is_at_training_path = file.resolve() in (Path(path).resolve() for path in training_paths)
        if is_at_training_path or file_checksum(file) in map(checksums.get, training_paths):
            raise LeakError(
                f"The run in {run.path} was trained on {file}, or on an earlier version of it, and has no record of "
                "which rows it saw. Give a file of new rows, or train the run again."
            )
    return replace(earlier, unknown=(*earlier.unknown, run.path.name))


def _recover_row_ids(run: StoredRun, current_paths: dict[str, str]) -> list[RowIds]:
    """Read and split the run's files again. If that does not give its stored test set, all rows count as training."""
    from permlab.training.builders import build_data

    config = run.plan.config
    task = config["task"]
    test_path = task.get("test_path")
    has_test_file = test_path and set(map(str, as_paths(test_path))) <= current_paths.keys()
    is_test_file_lost = test_path and not has_test_file
    if is_test_file_lost:
        task = task | {"test_path": None}
    plan = replace(run.plan, config=config | {"task": renamed(task, current_paths)})
    split_rules = run.encoding.get("split_rules", SPLIT_RULES)
    splits = build_data(plan, split_rules=split_rules, schema=run.encoding, keeps_copies=True).splits

    ids = row_ids_of(splits)
    groups = np.arange(len(ids[TEST])) if splits.test_groups is None else splits.test_groups
    if not is_test_file_lost and np.array_equal(groups, run.test_rows["group"]):
        return ids
    return [RowIds.joined(ids[:TEST] if has_test_file else ids), _NO_ROWS, _NO_ROWS]
