"""Keeping the rows that a run's weights have seen out of its scores, for any kind of task."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from permlab.data import FileTask, Splits, SyntheticTask, Text
from permlab.data.row_ids import RowIds, ids_of_batches
from permlab.data.seen_rows import MAX_STRAY_SHARE, LeakError, SeenRows, without_seen_rows
from permlab.data.splits.stratified import SPLIT_RULES, TEST, VALIDATION
from permlab.data.tasks.file_task import as_paths
from permlab.data.tasks.lone_test_file import LoneTestFile
from permlab.errors import PermlabError
from permlab.runs.folder import StoredRun
from permlab.runs.integrity import file_checksum
from permlab.runs.plan import Plan, renamed
from permlab.training import TaskData
from permlab.training.builders import build_data, has_natural_repeats
from permlab.training.trainer_settings import TrainerSettings
from permlab.training.trust import targets_in
from permlab.training.users_datamodule import DataModuleTask

_NO_ROWS = RowIds.of(np.zeros(0, np.uint64))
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


def row_ids_of(splits: Splits) -> list[RowIds]:
    """What a run stores of its training, validation and test rows. Of drawn rows it stores nothing."""
    return splits.row_ids or [_NO_ROWS] * 3


def seen_at_start(run: StoredRun) -> SeenRows:
    """The rows that the run's first weights had seen, if it was trained with `init_from`."""
    if run.has(run.folder.row_ids):
        return SeenRows.from_arrays(run.arrays(run.folder.row_ids)).earlier
    source = run.plan.config["init_from"]
    return SeenRows(unknown=(Path(source).name,) if source else ())


def seen_by(run: StoredRun, scored: list[Path], other_files: list[Path] | None = None) -> SeenRows:
    """The rows that a run's weights have seen, for checking those of the `scored` files.

    A run without a record of its rows has its data read again, from where they were or from one of the files given. If
    they are gone, the result says that its rows are unknown. But if a scored file is, or has replaced, one that it was
    trained on, that raises LeakError.
    """
    if run.has(run.folder.row_ids):
        return SeenRows.from_arrays(run.arrays(run.folder.row_ids))
    earlier, task, checksums = seen_at_start(run), run.plan.config["task"], run.plan.fingerprint.data
    is_packaged = all(target.startswith("permlab.data.") for target in targets_in(run.plan.config, "task"))
    if is_packaged and not checksums:  # its rows were drawn
        return earlier

    candidates = [*map(Path, checksums), *scored, *(other_files or [])]
    by_checksum = {file_checksum(file): str(file) for file in candidates if file.is_file()}
    current_paths = {path: by_checksum[each] for path, each in checksums.items() if each in by_checksum}
    trained_on = [str(path) for path in as_paths(task["path"])] if task.get("path") else list(checksums)
    is_readable = targets_in(run.plan.config, "task") <= {"permlab.data.FileTask", "permlab.data.Text"}
    if is_readable and current_paths.keys() >= set(trained_on):
        try:
            return earlier.with_run(_row_ids_again(run, current_paths))
        except PermlabError:  # the file is refused today
            pass
    for file in filter(Path.is_file, scored):
        has_replaced_one = file.resolve() in (Path(path).resolve() for path in trained_on)
        if has_replaced_one or file_checksum(file) in map(checksums.get, trained_on):
            raise LeakError(
                f"The run in {run.path} was trained on {file}, or on what stood there before, and has no record of "
                "which rows it saw. Give a file of new rows, or train the run again."
            )
    return replace(earlier, unknown=(*earlier.unknown, run.path.name))


def _row_ids_again(run: StoredRun, current_paths: dict[str, str]) -> list[RowIds]:
    """Split the run's files again. Unless that gives its stored test groups, each row counts as a training row."""
    task = run.plan.config["task"]
    has_test_file = task.get("test_path") and current_paths.keys() >= set(map(str, as_paths(task["test_path"])))
    if task.get("test_path") and not has_test_file:
        task = task | {"test_path": None}
    plan = replace(run.plan, config=run.plan.config | {"task": renamed(task, current_paths)})
    split_rules = run.encoding.get("split_rules", SPLIT_RULES)
    settings = TrainerSettings.of(plan.config["trainer"])
    splits = build_data(plan, settings, split_rules=split_rules, schema=run.encoding, keeps_copies=True).splits
    ids = row_ids_of(splits)
    groups = np.arange(len(ids[TEST])) if splits.test_groups is None else splits.test_groups.numpy()
    if task == run.plan.config["task"] and np.array_equal(groups, run.test_rows["group"]):
        return ids
    return [RowIds.joined(ids[:TEST] if has_test_file else ids), _NO_ROWS, _NO_ROWS]


def are_new_to(run: StoredRun, file: Path, ids: RowIds) -> tuple[np.ndarray, list[str]]:
    """For each row of `file`, whether it is known to be new to the weights, and notes on what was not checked."""
    try:
        seen = seen_by(run, [file])
        return seen.sides_of(ids) == TEST, seen.caveats()
    except LeakError as error:
        return np.zeros(len(ids), bool), [str(error)]
