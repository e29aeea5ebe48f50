"""Everything that determines a run."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

PARTS = ("pe", "positions", "mask", "pool")  # the groups that a model may use or ignore
GROUPS = ("task", "model", *PARTS)
_WITHOUT_EFFECT = ("trainer.checkpoint_seconds",)
_LONGEST_NAME = 140


@dataclass(frozen=True, kw_only=True)
class Plan:
    choices: dict[str, Any]  # the option of each group, None where it is ignored, and the seed
    config: dict[str, Any]
    changed: dict[str, Any]  # the settings that the command moved from their defaults
    fingerprint: dict[str, Any]  # digests of the package, the plug-ins and the data files
    code_paths: list[str]  # where plug-ins are imported from
    command: str

    @property
    def identity(self) -> str:
        """The same for runs with the same choices and settings."""
        return digest([self.choices, settings_of(self.config)])

    @property
    def label(self) -> str:
        """The run in a few words."""
        usual = {"model": "transformer", "positions": "index"}
        choices = {name: value for name, value in self.choices.items() if value not in (None, usual.get(name))}
        return " ".join(f"{name}={shown(name, value)}" for name, value in (choices | self.changed).items())

    @property
    def folder_name(self) -> str:
        readable = re.sub(r"[^\w.=,+-]+", "_", self.label.removeprefix("task=").replace(" ", ","))
        return f"{readable.encode()[:_LONGEST_NAME].decode(errors='ignore').lstrip('.')}-{self.identity}"


def shown(name: str, value: Any) -> str:
    """A setting's value in short, as it would be typed."""
    if isinstance(value, str):
        return PurePath(value).name if name.endswith("path") else value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:10]


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A nested config under dotted names."""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return flat


def settings_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that can change a result, each once: the model's copies of its parts are left out."""
    model = config["model"] if isinstance(config.get("model"), Mapping) else {}
    own = {name: value for name, value in model.items() if name not in PARTS or value != config.get(name)}
    sections = {name: value for name, value in config.items() if value is not None} | {"model": own}
    return {
        name: int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value  # 0.0 is 0
        for name, value in flatten(sections).items()
        if name not in _WITHOUT_EFFECT
    }
