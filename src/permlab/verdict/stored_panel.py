"""The panel's result on a sweep's test rows, as it is kept beside the runs for their report."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from permlab.runs.added_settings import FILE_SETTINGS_AFTER_1_1
from permlab.runs.atomic import replacing
from permlab.runs.plan import Plan, digest, renamed
from permlab.scorers import CHOOSABLE
from permlab.verdict.rule import Side


def metric_of(plan: Plan) -> str | None:
    """The metric that a sweep's verdict is to be in: the one that its runs are chosen by, if a verdict has it."""
    name = str(plan.config["trainer"].get("monitor")).removeprefix("val/")
    return name if name in CHOOSABLE else None


def key_of_test_rows(plan: Plan) -> str:
    """The same for runs that are tested on the same rows, and judged in the same metric."""
    rows = {name: value for name, value in plan.settings.items() if name.startswith(("task", "data.seed", "data.test"))}
    # These are left out at their defaults, so that the files of release 1.1.0 keep their names.
    unchanged = {f"task.{name}": value for name, value in FILE_SETTINGS_AFTER_1_1.items()}
    rows = {name: value for name, value in rows.items() if (name, value) not in unchanged.items()}
    rows |= {"metric": metric} if (metric := metric_of(plan)) else {}
    return digest([renamed(rows, plan.fingerprint.data), [*plan.fingerprint.data.values()], plan.fingerprint.package])


@dataclass(frozen=True)
class StoredPanel:
    sides: dict[str, Side]  # such as "blind" and "bits_aware", with the test rows in the runs' order
    details: dict[str, Any]

    @staticmethod
    def path(output_dir: Path, plan: Plan) -> Path:
        return output_dir / ".panels" / f"{key_of_test_rows(plan)}.npz"

    def write(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        scores: dict[str, Any] = {name: np.stack([side.scores, side.shuffled]) for name, side in self.sides.items()}
        labels = {name: [side.label, side.merit, side.is_blind] for name, side in self.sides.items()}
        rest = json.dumps([labels, self.details])
        with replacing(path) as file:
            np.savez_compressed(file, rest=rest, **scores)

    @classmethod
    def read(cls, path: Path) -> "StoredPanel":
        with np.load(path) as file:
            labels, details = json.loads(file["rest"].item())
            sides = {name: Side(label, file[name][0], file[name][1], *rest) for name, (label, *rest) in labels.items()}
            return cls(sides, details)
