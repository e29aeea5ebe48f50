"""The rows that a run's weights have seen, from its record of them or from its data."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from permlab.data import Splits
from permlab.data.row_ids import RowIds
from permlab.data.seen_rows import LeakError, SeenRows
from permlab.data.splits.stratified import SPLIT_RULES, TEST
from permlab.data.tasks.file_task import as_paths
from permlab.errors import PermlabError
from permlab.runs.folder import StoredRun
from permlab.runs.integrity import file_checksum
from permlab.runs.plan import renamed
from permlab.training.trust import targets_in

_NO_ROWS = RowIds.of(np.zeros(0, np.uint64))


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
    from permlab.training.builders import build_data  # Lightning is slow to import, and only old runs need it here
    from permlab.training.trainer_settings import TrainerSettings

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
