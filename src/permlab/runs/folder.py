"""The files of one run."""

import json
import shutil
import tempfile
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from permlab.runs.atomic import write_json, write_text
from permlab.runs.fingerprint import what_changed
from permlab.runs.plan import Plan
from permlab.runs.result import FORMAT, Result, UnreadableResultError, read_result


class Standing(NamedTuple):
    """How far a folder has come with a plan."""

    done: bool = False
    can_continue: bool = False  # its checkpoint is from the same code and data
    reason: str | None = None  # why something that is there must be run again


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.plan = path / "plan.json"
        self.log = path / "run.log"
        self.checkpoint = path / "checkpoint.ckpt"
        self.test_rows = path / "test_rows.npz"
        self.encoding = path / "encoding.json"
        self.traceback = path / "traceback.txt"
        self.result = path / "result.json"

    def standing(self, plan: Plan) -> Standing:
        try:
            result = read_result(self.result)
        except FileNotFoundError:
            if not self.plan.exists():
                return Standing()
            changed = self._changed_since_start(plan)
            return Standing(can_continue=not changed, reason=changed)
        except UnreadableResultError:
            return Standing(can_continue=not self._changed_since_start(plan), reason="its result.json is damaged")
        if changed := what_changed(result.get("fingerprint", {}), plan.fingerprint):
            return Standing(reason=changed)
        if result["status"] == "failed":
            return Standing(can_continue=True, reason="it failed before")
        return (
            Standing(done=True)
            if zipfile.is_zipfile(self.checkpoint)
            else Standing(reason="its checkpoint is gone or damaged")
        )

    def _changed_since_start(self, plan: Plan) -> str | None:
        try:
            return what_changed(json.loads(self.plan.read_bytes())["fingerprint"], plan.fingerprint)
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return "its plan.json is damaged"

    def begin(self, plan: Plan, standing: Standing) -> None:
        """Make the folder ready for training. Whatever it held of another attempt is kept elsewhere."""
        kept = self._set_aside() if standing.reason else None
        self.path.mkdir(parents=True, exist_ok=True)
        # Training writes its curves again from the checkpoint, so old events would show twice.
        for leftover in (*self.path.glob("events.out.tfevents.*"), *self.path.glob(".*.tmp")):
            leftover.unlink()
        if not standing.can_continue:
            self.checkpoint.unlink(missing_ok=True)
        write_json(self.plan, asdict(plan), durable=False)
        write_text(
            self.path / "config.yaml", yaml.safe_dump(plan.config, sort_keys=False, allow_unicode=True), durable=False
        )
        if kept and standing.can_continue and kept.checkpoint.exists():
            shutil.move(kept.checkpoint, self.checkpoint)

    def _set_aside(self) -> "RunFolder":
        store = self.path.parent / ".replaced"
        store.mkdir(exist_ok=True)
        place = Path(tempfile.mkdtemp(prefix=f"{self.path.name}.", dir=store))
        for events in self.path.glob("*tfevents*"):  # TensorBoard reads any file with that word in its name
            events.rename(events.with_name(events.name.replace("tfevents", "replaced")))
        place.rmdir()
        return RunFolder(self.path.rename(place))

    def finish(self, plan: Plan, findings: dict[str, Any]) -> Result:
        result = {"format": FORMAT, "status": "done", "choices": plan.choices, **findings, **asdict(plan)}
        write_json(self.result, result)
        return result

    def fail(self, plan: Plan, message: str, traceback: str) -> Result:
        self.path.mkdir(parents=True, exist_ok=True)
        write_text(self.traceback, traceback)
        nothing: dict[str, Any] = {"metrics": {}, "symmetry": None, "ceiling": None, "data": {}}
        return self.finish(plan, {"status": "failed", "error": message, **nothing})
