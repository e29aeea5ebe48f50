"""How a sweep and its jobs talk: through small files, which works across processes and machines alike."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from permlab.runs.atomic import write_json
from permlab.runs.folder import RunFolder
from permlab.runs.plan import Plan


@dataclass
class Status:
    progress: float = 0.0  # from 0 to 1
    notes: list[str] = field(default_factory=list)
    outcome: str | None = None  # the score or the error, once the run has ended
    failed: bool = False


@dataclass(frozen=True)
class Ticket:
    """One run's entry in the working folder of a sweep."""

    path: Path
    plan: Plan
    folder: RunFolder

    @classmethod
    def read(cls, path: Path) -> "Ticket":
        data = json.loads(path.read_bytes())
        return cls(path, Plan.from_json(data["plan"]), RunFolder(Path(data["folder"])))

    def write(self) -> None:
        write_json(self.path, {"plan": asdict(self.plan), "folder": str(self.folder.path)}, durable=False)

    @property
    def status_path(self) -> Path:
        return self.path.parent / "status" / self.path.name

    def post(self, status: Status) -> None:
        with suppress(OSError):  # the outcome also comes back through the launcher
            write_json(self.status_path, asdict(status), durable=False)

    def status(self) -> Status | None:
        try:
            return Status(**json.loads(self.status_path.read_bytes()))
        except (OSError, ValueError):
            return None
