"""The files of one run, and of a sweep's folder."""

import io
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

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
    with_checksum,
)
from permlab.runs.plan import Plan, digest, is_installed
from permlab.runs.result import Result
from permlab.runs.writing import as_json, write_file


class Status(NamedTuple):
    """How far a folder has come with a plan."""

    done: bool = False
    can_continue: bool = False  # its checkpoint is from the same code and data
    reason: str | None = None  # why something that is there must be run again


class RunFolder:
    """Where a run's files are, whether or not it has started."""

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
        """All that a run may have written."""
        named = [file for file in vars(self).values() if file != self.path]
        return [*named, *self.path.glob("*tfevents*")]

    def copy_of(self, source: str, plan: Plan) -> Path:
        """Where the run keeps its copy of a plug-in's file or folder."""
        return self.code / os.path.relpath(source, os.path.commonpath(plan.source_folders))

    @property
    def has_trained(self) -> bool:
        """Whether it holds weights or scores."""
        return self.checkpoint.exists() or self.test_rows.exists()

    def name_of(self, file: Path) -> str:
        return file.relative_to(self.path).as_posix()

    def read(self) -> "StoredRun":
        """Read the result. Raise FileNotFoundError if there is none, and DamagedRunError if it cannot be used."""
        stored = read_record(self.result)
        with _as_damage(self.result):
            return StoredRun(self, stored, Result.from_json(migrate.result(stored, self.path)))

    def open(self) -> "StoredRun":
        """Open a finished run for its trained model, with all its files checked. Raise PermlabError for any other."""
        if self.path.is_file():
            raise PermlabError(f"{self.path} is a file: name the run's folder.")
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

    def status(self, plan: Plan) -> Status:
        try:
            run = self.read()
        except FileNotFoundError:
            if not self.plan.exists():
                return Status()
            changed = self._changed_since_start(plan)
            return Status(can_continue=not changed, reason=changed)
        except DamagedRunError:
            return Status(reason="its result.json is damaged")
        if changed := plan.change_since(run.plan):
            return Status(reason=changed)
        if run.result.error is not None:
            return Status(can_continue=True, reason="it failed before")
        try:
            run.check_files()
        except DamagedRunError as damage:
            return Status(reason=f"its {damage.path.name} {damage.problem}")
        return Status(done=True)

    def stored_plan(self) -> Plan | None:
        for file in (self.plan, self.result):
            with suppress(FileNotFoundError, DamagedRunError), _as_damage(file):
                return Plan.from_json(migrate.plan(read_record(file)))
        return None

    def run_with(self, weights: str | None) -> "StoredRun | None":
        """The run, if it is finished and undamaged, and holds the weights of that identity."""
        with suppress(PermlabError):
            run = self.open()
            if weights and run.plan.weights == weights:
                return run
        return None

    def _changed_since_start(self, plan: Plan) -> str | None:
        old = self.stored_plan()
        return plan.change_since(old) if old else "its plan.json is damaged"

    def begin(self, plan: Plan, status: Status) -> "RunFolder | None":
        """Make the folder ready for training, and say where anything that it held of another attempt is kept."""
        kept = self._set_aside() if status.reason else None
        self.path.mkdir(parents=True, exist_ok=True)
        # Training writes its curves again from the checkpoint, so old events would show twice.
        for leftover in (*self.path.glob("events.out.tfevents.*"), *self.path.glob(".*.tmp")):
            leftover.unlink()
        if not status.can_continue:
            self.checkpoint.unlink(missing_ok=True)
        write_file(self.plan, as_json(with_checksum(asdict(plan))), durable=False)
        write_file(self.config, plan.as_yaml(), durable=False)
        for source in plan.fingerprint.plugins:
            if not is_installed(Path(source)) and any(
                Path(source).is_relative_to(each) for each in plan.source_folders
            ):
                copy = self.copy_of(source, plan)
                copy.parent.mkdir(parents=True, exist_ok=True)
                write_file(copy, Path(source).read_bytes(), durable=False)
        if kept and status.can_continue and kept.checkpoint.exists():
            shutil.move(kept.checkpoint, self.checkpoint)
        return kept

    def _set_aside(self) -> "RunFolder":
        store = self.path.parent / ".replaced"
        store.mkdir(exist_ok=True)
        place = Path(tempfile.mkdtemp(prefix=f"{self.path.name}.", dir=store))
        for events in self.path.glob("*tfevents*"):  # TensorBoard reads any file with that word in its name
            events.rename(events.with_name(events.name.replace("tfevents", "replaced")))
        place.rmdir()
        return RunFolder(self.path.rename(place))

    def finish(self, result: Result) -> Result:
        """Write result.json, which comes last and vouches for the other files."""
        files = [self.checkpoint, self.test_rows, self.row_ids, self.encoding, *self.code.rglob("*.py")]
        result = replace(result, checksums={self.name_of(file): file_checksum(file) for file in files if file.exists()})
        if not result.plan.is_debug:
            write_file(self.result, as_json(result.to_json()))
        return result

    def fail(self, plan: Plan, message: str, traceback: str) -> Result:
        self.path.mkdir(parents=True, exist_ok=True)
        write_file(self.traceback, traceback)
        return self.finish(Result(plan=plan, error=message))


@dataclass(frozen=True)
class StoredRun:
    """A run that has a result. Its other files are read through this, which checks each against its checksum."""

    folder: RunFolder
    stored: dict[str, Any]  # result.json as it is on disk
    result: Result

    @property
    def path(self) -> Path:
        return self.folder.path

    @property
    def plan(self) -> Plan:
        return self.result.plan

    @property
    def copied_code_folders(self) -> list[str]:
        """The folders from which the copies of its plug-ins are imported."""
        return [str(self.folder.copy_of(each, self.plan).resolve()) for each in self.plan.source_folders]

    def has(self, file: Path) -> bool:
        """Return True if the run wrote this one of its folder's files."""
        return self.folder.name_of(file) in self.result.checksums

    def contents(self, file: Path) -> bytes:
        """The bytes of one of its folder's files. Raise DamagedRunError unless they are those that the run wrote."""
        try:
            contents = file.read_bytes()
        except FileNotFoundError:
            raise DamagedRunError(file, "is missing") from None
        except OSError as error:
            raise PermlabError(about_file(error)) from error
        if expected := self.result.checksums.get(self.folder.name_of(file)):
            is_intact = checksum(contents) == expected
        else:
            is_intact = file.suffix == ".json" or is_intact_archive(contents)
        if not is_intact:
            raise DamagedRunError(file, "is damaged")
        return contents

    def arrays(self, file: Path) -> dict[str, np.ndarray]:
        """The arrays in one of its folder's .npz files."""
        with _as_damage(file), np.load(io.BytesIO(self.contents(file))) as archive:
            return dict(archive)

    @cached_property
    def test_rows(self) -> dict[str, np.ndarray]:
        return self.arrays(self.folder.test_rows)

    def scores_by_row(self, name: str) -> np.ndarray | None:
        """Each test row's group, weight and value of a score such as test/f1@20. None if the run did not store them."""
        with _as_damage(self.folder.test_rows):
            return migrate.scores_by_row(self._test_archive, self.stored, self.result.objective.name).get(name)

    @cached_property
    def _test_archive(self) -> Mapping[str, np.ndarray]:
        """It unpacks an array only when that is asked for."""
        return np.load(io.BytesIO(self.contents(self.folder.test_rows)))

    @cached_property
    def encoding(self) -> dict[str, Any]:
        """Empty, unless the run was trained on a file."""
        if not self.has(self.folder.encoding):
            return {}
        with _as_damage(self.folder.encoding):
            return migrate.encoding(json.loads(self.contents(self.folder.encoding)), self.stored)

    def check_files(self) -> None:
        """Raise DamagedRunError if a file that the run wrote is missing or damaged."""
        for name in self.result.checksums:
            self.contents(self.path / name)
        _ = self.encoding  # without a checksum, only reading it shows that it is whole


@contextmanager
def _as_damage(file: Path) -> Iterator[None]:
    """Within it, a missing key or a value of the wrong kind is reported as damage to `file`."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise DamagedRunError(file, "is damaged") from error


def write_arrays(file: Path, arrays: dict[str, Any]) -> None:
    archive = io.BytesIO()
    np.savez_compressed(archive, **arrays)
    write_file(file, archive.getvalue())


def stored_plans(output_dir: Path) -> dict[str, Plan | None]:
    """By the name of each entry of a sweep's folder."""
    names = sorted(path.name for path in output_dir.iterdir() if not path.name.startswith("."))
    return {name: RunFolder(output_dir / name).stored_plan() for name in names}


def folders_for(output_dir: Path, plans: list[Plan], stored: dict[str, Plan | None]) -> list[RunFolder]:
    """Each run's folder: one that holds that run, or else the same settings on files that have since changed."""
    new_names = _agreed_names(output_dir, plans)
    # The user may keep a copy of a run beside it. The last of two wins, so the names that permlab gave come last.
    stored = dict(sorted(stored.items(), key=lambda entry: entry[0] in new_names.values()))
    by_identity = {old.identity if old else name.rpartition("-")[2]: name for name, old in stored.items()}
    found = {plan.identity: by_identity.get(plan.identity) for plan in plans}
    taken = set(found.values())
    by_settings = {digest(old.settings): name for name, old in stored.items() if old and name not in taken}
    folders = []
    for plan in plans:
        unused_name = new_names[plan.identity]
        while unused_name in stored:  # a folder keeps its name when its files change
            unused_name = f"_{unused_name}"
        name = found[plan.identity] or by_settings.get(digest(plan.settings), unused_name)
        folders.append(RunFolder(output_dir / name))
    return folders


def _agreed_names(output_dir: Path, plans: list[Plan]) -> dict[str, str]:
    """Folders' names by their runs' identities. Sweeps over different grids name a run differently: the first wins."""
    varying = varying_settings(plans)
    names = {plan.identity: plan.folder_name(varying) for plan in plans}
    file = output_dir / ".sweeps" / "names.json"
    with FileLock(file.with_suffix(".lock")):
        with suppress(FileNotFoundError, DamagedRunError):
            names |= {identity: Path(name).name for identity, name in read_record(file)["names"].items()}
        write_file(file, as_json(with_checksum({"names": names})), durable=False)
    return names


def varying_settings(plans: list[Plan]) -> set[str]:
    """Of the choices, and of the settings that commands named."""
    words = [plan.words for plan in plans]
    names = {name for each in words for name in each}
    return {name for name in names if len({each.get(name) for each in words}) > 1}


class Manifest(NamedTuple):
    """What the latest sweep in a folder asked for."""

    command: str
    folders: list[str]
    data: dict[str, str]  # what it called its data files, by their digests
    tune: list[str] | None  # None for the default
    reciprocal_rank: bool  # whether its report shows that
    margin: float | None  # of its verdict, or None for the default

    def write(self, output_dir: Path) -> None:
        write_file(output_dir / ".sweeps" / "latest.json", as_json(with_checksum(self._asdict())))

    @classmethod
    def read(cls, output_dir: Path) -> "Manifest | None":
        with suppress(OSError, DamagedRunError, ValueError, LookupError, TypeError):
            stored = read_record(output_dir / ".sweeps" / "latest.json")
            folders = list(map(str, stored["folders"]))
            data = dict(stored.get("data", {}))
            for_the_report = stored.get("tune"), bool(stored.get("reciprocal_rank")), stored.get("margin")
            return cls(str(stored["command"]), folders, data, *for_the_report)
        return None
