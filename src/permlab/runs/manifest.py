"""Which runs the latest sweep in a folder asked for."""

import json
from pathlib import Path
from typing import NamedTuple

from permlab.runs.atomic import write_json


class Manifest(NamedTuple):
    command: str
    folders: list[str]

    def write(self, output_dir: Path) -> None:
        write_json(output_dir / ".sweeps" / "latest.json", self._asdict())

    @classmethod
    def read(cls, output_dir: Path) -> "Manifest | None":
        try:
            data = json.loads((output_dir / ".sweeps" / "latest.json").read_bytes())
            return cls(str(data["command"]), list(map(str, data["folders"])))
        except (OSError, ValueError, LookupError, TypeError):
            return None
