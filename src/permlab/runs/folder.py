"""The folder of one run, and the output folder that holds a sweep's runs."""

import io
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, final

import numpy as np
from filelock import FileLock

from permlab.errors import PermlabError, about_file
from permlab.runs import migrate
from permlab.runs.integrity import (
    DamagedRunError,
    checksum,
    file_checksum,
    is_intact_archive,
    read_record,
    validated,
    with_checksum,
)
from permlab.runs.plan import Plan, as_yaml, digest, is_installed
from permlab.runs.result import Result
from permlab.runs.writing import as_json, write_file


class RunStatus(NamedTuple):
    """What a run's folder holds of a given plan.

    Attributes:
        done: Whether it holds the finished and undamaged run.
        can_resume: Whether a checkpoint in it is from the same code and data.
        rerun_reason: Why the run that it holds must be trained again, if so.
    """

    done: bool = False
    can_resume: bool = False
    rerun_reason: str | None = None


class RunFolder:
    """The paths of a run's files, and the steps that write them. The folder need not exist yet.

    A run calls `begin`, trains, and then calls `finish` or `fail`. Afterwards, `read` and `open` return it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.plan = path / "plan.json"
        self.log = path / "run.log"
        self.checkpoint = path / "checkpoint.ckpt"
        self.test_rows = path / "test_rows.npz"
        self.row_ids = path / "row_ids.npz"
        self.encoding = path / "encoding.json"
        self.code = path / "code"
        self.traceback = path / "traceback.txt"
        self.result = path / "result.json"

    @property
    def files(self) -> list[Path]:
        """The paths of all files that a run may have written here."""
        named = [file for file in vars(self).values() if file != self.path]
        return [*named, *self.path.glob("*tfevents*")]

    @property
    def has_trained(self) -> bool:
        """Whether the folder holds weights or scores."""
        return self.checkpoint.exists() or self.test_rows.exists()

    def relative_name(self, file: Path) -> str:
        return file.relative_to(self.path).as_posix()

    def plugin_copy(self, source: str, plan: Plan) -> Path:
        """Return the path of the run's own copy of a plug-in's file or folder."""
        return self.code / os.path.relpath(source, os.path.commonpath(plan.source_folders))

    def read(self) -> "StoredRun":
        """Read result.json. Raise FileNotFoundError if there is none, and DamagedRunError if it cannot be used."""
        stored = read_record(self.result)
        with _errors_as_damage(self.result):
            return StoredRun(self, stored, Result.from_json(migrate.result(stored, self.path)))

    def open(self) -> "StoredRun":
        """Read the run in order to use its weights. Raise PermlabError unless it is finished and undamaged."""
        if self.path.is_file():
            raise PermlabError(f"{self.path} is a file: name the run's folder.")
        if not self.path.exists():
            raise PermlabError(f"{self.path} does not exist. Give the path of a finished run's folder.")
        try:
            run = self.read()
        except FileNotFoundError:
            inner = sorted(self.path.glob("*/result.json"))
            remedy = f"Name one of its runs, such as {inner[0].parent}." if inner else "Name a finished run's folder."
            raise PermlabError(f"{self.path} has no result.json. {remedy}") from None
        if run.result.error is not None:
            raise PermlabError(f"The run in {self.path} failed, so it has no trained model: {run.result.error}")
        if not {"seed", "data", "trainer", "task", "model"} <= run.plan.config.keys():
            raise DamagedRunError(self.result, "lacks part of the run's config")
        run.check_files()
        return run

    def stored_plan(self) -> Plan | None:
        """Return the plan of the run in this folder, finished or not, or None if none can be read."""
        for file in (self.plan, self.result):
            with suppress(FileNotFoundError, DamagedRunError), _errors_as_damage(file):
                return Plan.from_json(migrate.plan(read_record(file)))
        return None

    def status(self, plan: Plan) -> RunStatus:
        """Compare what the folder holds with `plan`."""
        try:
            run = self.read()
            change = plan.change_since(run.plan)
            if change:
                return RunStatus(rerun_reason=change)
            if run.result.error is not None:
                return RunStatus(can_resume=True, rerun_reason="it failed before")
            run.check_files()
            return RunStatus(done=True)
        except DamagedRunError as damage:
            return RunStatus(rerun_reason=f"its {damage.path.name} {damage.problem}")
        except FileNotFoundError:
            if not self.plan.exists():
                return RunStatus()
            unfinished = self.stored_plan()
            change = plan.change_since(unfinished) if unfinished else "its plan.json is damaged"
            return RunStatus(can_resume=not change, rerun_reason=change)

    def begin(self, plan: Plan, status: RunStatus) -> "RunFolder | None":
        """Prepare the folder for training. If an earlier run has to be moved out of the way, return where it went."""
        replaced = self._move_to_replaced() if status.rerun_reason else None
        self.path.mkdir(parents=True, exist_ok=True)
        # A resumed run writes its curves again from the checkpoint, so old events would show twice.
        for leftover in (*self.path.glob("events.out.tfevents.*"), *self.path.glob(".*.tmp")):
            leftover.unlink()
        if not status.can_resume:
            self.checkpoint.unlink(missing_ok=True)
        write_file(self.plan, as_json(with_checksum(asdict(plan))), durable=False)
        write_file(self.config, as_yaml(plan.config), durable=False)
        for name in plan.fingerprint.plugins:
            source = Path(name)
            if not is_installed(source) and any(map(source.is_relative_to, plan.source_folders)):
                copy = self.plugin_copy(name, plan)
                copy.parent.mkdir(parents=True, exist_ok=True)
                write_file(copy, source.read_bytes(), durable=False)
        if replaced and status.can_resume and replaced.checkpoint.exists():
            shutil.move(replaced.checkpoint, self.checkpoint)
        return replaced

    def finish(self, result: Result) -> Result:
        """Write result.json, with the checksums of the other files. A debug run writes none."""
        files = [self.checkpoint, self.test_rows, self.row_ids, self.encoding, *self.code.rglob("*.py")]
        checksums: dict[str, Any] = {self.relative_name(file): file_checksum(file) for file in files if file.exists()}
        result = replace(result, checksums=checksums)
        if not result.plan.is_debug:
            write_file(self.result, as_json(result.to_json()))
        return result

    def fail(self, plan: Plan, message: str, traceback: str) -> Result:
        """Write the result and the traceback of a run that failed."""
        self.path.mkdir(parents=True, exist_ok=True)
        write_file(self.traceback, traceback)
        return self.finish(Result(plan=plan, error=message))

    def _move_to_replaced(self) -> "RunFolder":
        target = self.path.parent / ".replaced" / f"{self.path.name}.{uuid.uuid4().hex[:8]}"
        target.parent.mkdir(exist_ok=True)
        for events in self.path.glob("*tfevents*"):  # TensorBoard reads any file with that word in its name
            events.rename(events.with_name(events.name.replace("tfevents", "replaced")))
        return RunFolder(self.path.rename(target))


@dataclass(frozen=True)
class StoredRun:
    """A run that has a result. Read its other files through this class, which checks them against their checksums.

    Attributes:
        folder: The paths of its files.
        stored: The contents of result.json, in the format in which it was written.
        result: The same contents, parsed and in the current format.
    """

    folder: RunFolder
    stored: dict[str, Any]
    result: Result

    @property
    def path(self) -> Path:
        return self.folder.path

    @property
    def plan(self) -> Plan:
        return self.result.plan

    @property
    def copied_code_folders(self) -> list[str]:
        """The folders from which the run's copies of its plug-ins can be imported."""
        return [str(self.folder.plugin_copy(each, self.plan).resolve()) for each in self.plan.source_folders]

    def has(self, file: Path) -> bool:
        """Return True if the run wrote this file, such as `run.folder.encoding`."""
        return self.folder.relative_name(file) in self.result.checksums

    def contents(self, file: Path) -> bytes:
        """Read one of the run's files. Raise DamagedRunError unless it is as the run wrote it."""
        try:
            contents = file.read_bytes()
        except FileNotFoundError:
            raise DamagedRunError(file, "is missing") from None
        except OSError as error:
            raise PermlabError(about_file(error)) from error
        expected = self.result.checksums.get(self.folder.relative_name(file))
        if expected:
            is_intact = checksum(contents) == expected
        else:
            is_intact = file.suffix == ".json" or is_intact_archive(contents)
        if not is_intact:
            raise DamagedRunError(file, "is damaged")
        return contents

    def arrays(self, file: Path) -> dict[str, np.ndarray]:
        """Read all arrays in one of the run's .npz files."""
        with _errors_as_damage(file):
            return dict(np.load(io.BytesIO(self.contents(file))))

    @cached_property
    def test_rows(self) -> dict[str, np.ndarray]:
        return self.arrays(self.folder.test_rows)

    def scores_by_row(self, name: str) -> np.ndarray | None:
        """Return each test row's group, weight and value of a score such as test/f1@20, or None if none is stored."""
        with _errors_as_damage(self.folder.test_rows):
            return migrate.scores_by_row(self._lazy_test_rows, self.stored, self.result.objective_name).get(name)

    @cached_property
    def _lazy_test_rows(self) -> Mapping[str, np.ndarray]:
        """The arrays of `test_rows`, each unpacked only when it is asked for."""
        return np.load(io.BytesIO(self.contents(self.folder.test_rows)))

    @cached_property
    def encoding(self) -> dict[str, Any]:
        """The contents of encoding.json, or an empty dict if the run was not trained on a file."""
        if not self.has(self.folder.encoding):
            return {}
        with _errors_as_damage(self.folder.encoding):
            return migrate.encoding(json.loads(self.contents(self.folder.encoding)), self.stored)

    def check_files(self) -> None:
        """Raise DamagedRunError if a file that the run wrote is missing or damaged."""
        for name in self.result.checksums:
            self.contents(self.path / name)
        _ = self.encoding  # if it has no checksum, only parsing it shows that it is whole


@contextmanager
def _errors_as_damage(file: Path) -> Iterator[None]:
    """Report a missing key, or a value of the wrong type, as damage to `file`."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise DamagedRunError(file, "is damaged") from error


def write_arrays(file: Path, arrays: dict[str, Any]) -> None:
    """Write a compressed .npz file, atomically."""
    archive = io.BytesIO()
    np.savez_compressed(archive, **arrays)
    write_file(file, archive.getvalue())


def stored_plans(output_dir: Path) -> dict[str, Plan | None]:
    """Return the plan of each entry of an output folder, by its name. An entry that is not a run has None."""
    names = sorted(os.listdir(output_dir))
    return {name: RunFolder(output_dir / name).stored_plan() for name in names if not name.startswith(".")}


def assign_folders(output_dir: Path, plans: list[Plan], stored: dict[str, Plan | None]) -> dict[RunFolder, Plan]:
    """Give each plan a folder. `stored` is what `stored_plans(output_dir)` returned.

    A plan gets the folder that already holds its run. Failing that, it gets a folder whose run has the same settings
    on data files that have since changed. Otherwise it gets a new folder.
    """
    new_names = _reserve_names(output_dir, plans)
    # The user may keep a copy of a run beside it. A later entry wins below, so the names that permlab gave go last.
    entries = sorted(stored.items(), key=lambda entry: entry[0] in new_names.values())
    # A folder whose plan is damaged still has the run's identity at the end of its name.
    by_identity = {plan.identity if plan else name.rpartition("-")[2]: name for name, plan in entries}
    taken = {by_identity.get(plan.identity) for plan in plans}
    by_settings = {digest(plan.settings): name for name, plan in entries if plan and name not in taken}
    runs = {}
    for plan in plans:
        new_name = new_names[plan.identity]
        while new_name in stored:  # another run may have it, since a folder keeps its name when its data change
            new_name = f"_{new_name}"
        name = by_identity.get(plan.identity) or by_settings.get(digest(plan.settings), new_name)
        runs[RunFolder(output_dir / name)] = plan
    return runs


def _reserve_names(output_dir: Path, plans: list[Plan]) -> dict[str, str]:
    """Return a folder name for each run's identity.

    Sweeps over different grids would name one run differently, so the first name is recorded, and later sweeps use it.
    """
    varying = varying_settings(plans)
    names = {plan.identity: plan.folder_name(varying) for plan in plans}
    file = output_dir / ".sweeps" / "names.json"
    with FileLock(file.with_suffix(".lock")):
        with suppress(FileNotFoundError, DamagedRunError):
            names |= {identity: Path(name).name for identity, name in read_record(file)["names"].items()}
        write_file(file, as_json(with_checksum({"names": names})), durable=False)
    return names


def varying_settings(plans: Iterable[Plan]) -> set[str]:
    """Return the names of the groups and settings whose overrides differ between these plans."""
    overrides = [plan.overrides for plan in plans]
    return {name for name in set().union(*overrides) if len({each.get(name) for each in overrides}) > 1}


@final
@dataclass
class Manifest:
    """What the latest sweep in an output folder asked for. It is stored as .sweeps/latest.json.

    Attributes:
        command: The sweep's command line.
        folders: The names of its runs' folders.
        data: The paths of its data files, by their digests.
        tune: The settings that its report chooses on validation, or None for the default.
        reciprocal_rank: Whether its report ranks the PEs by their mean reciprocal rank.
        margin: The margin of its verdict, or None for the default.
    """

    command: str
    folders: list[str]
    data: dict[str, str] = field(default_factory=dict)
    tune: list[str] | None = None
    reciprocal_rank: bool = False
    margin: float | None = None

    def write(self, output_dir: Path) -> None:
        write_file(output_dir / ".sweeps" / "latest.json", as_json(with_checksum(asdict(self))))

    @classmethod
    def read(cls, output_dir: Path) -> "Manifest | None":
        """Return None if the folder has no manifest, or a damaged one."""
        with suppress(FileNotFoundError, DamagedRunError, ValueError):
            return validated(cls, read_record(output_dir / ".sweeps" / "latest.json"))
        return None
