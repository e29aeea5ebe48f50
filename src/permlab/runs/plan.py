"""Everything that determines a run, and what of it is the run's identity."""

import hashlib
import json
import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

import yaml

from permlab.runs.integrity import validated
from permlab.scoring.metrics import CHOOSABLE

PARTS = ("pe", "positions", "mask", "pool")  # the groups that a model may use or ignore
GROUPS = ("task", "model", *PARTS, "learner", "optimizer", "scheduler", "loss", "metrics", "callbacks", "logger")
_USUAL_CHOICES = {
    "model": "transformer",
    "positions": "index",
    "learner": "default",
    "optimizer": "adamw",
    "scheduler": "auto",
    "loss": "auto",
}
# Where a run trains and how it is watched. None of this can change its numbers.
_WITHOUT_EFFECT = re.compile(
    r"(logger|quick_learners|.*\._optional_|callbacks\.(.*\.)?(dirpath|save_dir|filename)"
    r"|trainer\.(devices|num_nodes|strategy|checkpoint_seconds|log_every_n_steps|num_sanity_val_steps|profiler"
    r"|detect_anomaly|enable_\w+))(\..*)?"
)
# What changes a run's scores and not its weights. A run makes sure that its task agrees, before it reuses weights.
_ONLY_TESTING = re.compile(r"audit|probe|data\.(test|length)_rows|task\.test_(lengths|path)|metrics(\..*)?")
_USUAL_NAME, _LONGEST_NAME = 48, 140
RUN_FOLDER = "<run folder>"  # stands in a config for the folder, whose name follows from the config


@dataclass(frozen=True)
class Fingerprint:
    """Digests of permlab's code that trains and scores, and by path, of the plug-ins and the data files."""

    package: str | None = None
    plugins: dict[str, str] = field(default_factory=dict)
    data: dict[str, str] = field(default_factory=dict)
    start: str | None = None  # of the checkpoint that `init_from` names


@dataclass(frozen=True, kw_only=True)
class Plan:
    choices: dict[str, Any]  # the option of each group, None where it is ignored, and the seed
    config: dict[str, Any]
    changed: dict[str, Any] = field(default_factory=dict)  # the settings that the command moved from their defaults
    fingerprint: Fingerprint = Fingerprint()
    code_paths: list[str] = field(default_factory=list)  # where plug-ins are imported from
    source_folders: list[str] = field(default_factory=list)  # those, or others on Python's path, that hold its plug-ins
    commit: str | None = None  # of the git checkout that holds the plug-ins, or else the working directory
    command: str = ""
    for_testing: list[str] = field(default_factory=list)  # settings of which its options say that only tests use them
    weights: str | None = None  # the same for runs that train the same weights

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Plan":
        """From plan.json, or from result.json, which has the same keys."""
        return validated(cls, {**stored, "choices": stored["choices"] | stored.get("ignored", {})})

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The choices and settings that can change the numbers."""
        return {name: value for name, value in (self.choices | settings_of(self.config)).items() if has_effect(name)}

    @cached_property
    def identity(self) -> str:
        """The same for runs with the same settings."""
        return digest(_by_contents(self.settings, self.fingerprint))

    @property
    def is_debug(self) -> bool:
        return bool(self.choices.get("debug"))

    @property
    def verdict_metric(self) -> str | None:
        """The metric that a sweep's verdict is to be in: the one that its runs are chosen by, if a verdict has it."""
        name = str(self.config.get("trainer", {}).get("monitor")).removeprefix("val/")
        return name if name in CHOOSABLE else None

    def panel_name(self, test_digest: str | None = None, without: Mapping[str, Any] | None = None) -> str:
        """A name that runs share if one verdict can compare them. Settings at the values `without` do not count."""
        rows = {
            name: value
            for name, value in self.settings.items()
            if name.startswith(("task", "data.seed", "data.test")) and (name, value) not in (without or {}).items()
        }
        further = {"metric": self.verdict_metric, "test_digest": test_digest}
        rows |= {name: value for name, value in further.items() if value}
        files = self.fingerprint.data
        return digest([renamed(rows, files), [*files.values()], self.fingerprint.package])

    @property
    def input_files(self) -> list[Path]:
        """The data and the plug-ins, where they were when the run was planned."""
        return [Path(name) for name in (*self.fingerprint.data, *self.fingerprint.plugins)]

    @property
    def words(self) -> dict[str, str]:
        """The run's choices and the settings that it changes, as overrides, by their names."""
        choices = {name: value for name, value in self.choices.items() if value not in (None, _USUAL_CHOICES.get(name))}
        named = choices | self.changed
        return {name: f"{name}={shown(name, value)}" for name, value in named.items() if has_effect(name)}

    @property
    def label(self) -> str:
        return " ".join(self.words.values())

    def as_yaml(self) -> str:
        return yaml.safe_dump(self.config, sort_keys=False, allow_unicode=True)

    def folder_name(self, varying: Container[str]) -> str:
        """What differs within the sweep comes first, since TensorBoard cuts a name short. More follows if it fits."""
        at_default = (name for name in self.settings if name in varying and "." in name and name not in self.changed)
        words = self.words | {name: f"{name}={shown(name, self.settings[name])}" for name in at_default}
        first = dict.fromkeys(["task", *(name for name in words if name in varying), "pe", "seed"])
        readable = ",".join(words[name] for name in first if name in words).removeprefix("task=")
        others = [name for name, word in words.items() if name not in first and word not in ("mask=none", "pool=mean")]
        for name in sorted(others, key=lambda name: not name.startswith("task.")):
            readable += f",{words[name]}" if len(readable) + len(words[name]) < _USUAL_NAME else ""
        readable = re.sub(r"[^\w.=,+-]+", "_", readable)
        if self.config.get("twin"):  # a pattern such as *pe=rope* should find a model, and not its twin as well
            readable = f"twin,{readable.replace('=', '-')}"
        return f"{readable.encode()[:_LONGEST_NAME].decode(errors='ignore').lstrip('.')}-{self.identity}"

    def change_since(self, old: "Plan") -> str | None:
        """Why a run of the plan `old`, with these settings, cannot stand for this one."""
        was, now = old.fingerprint, self.fingerprint
        if was.start != now.start:
            return "the weights in init_from changed"
        if old.identity != self.identity:
            return f"the data file {_first_to_differ(was.data, now.data)} changed"
        if list(was.plugins.values()) != list(now.plugins.values()):
            return f"the plug-in code in {_first_to_differ(was.plugins, now.plugins)} changed"
        return "permlab's code changed" if was.package != now.package else None


def is_only_for_testing(name: str) -> bool:
    return bool(_ONLY_TESTING.fullmatch(name))


def training_settings(settings: dict[str, Any], declared: Container[str]) -> dict[str, Any]:
    """Those that can change the weights, whatever the options are called. An option has `declared` that others cannot.

    A metric can if anything watches it, as `trainer.monitor` or a callback's `monitor` does.
    """
    names = [name for name in settings if name not in GROUPS and name not in declared and not is_only_for_testing(name)]
    texts = [value for _, value in leaves([settings[name] for name in names]) if isinstance(value, str)]
    watched = tuple(f"metrics.{text.removeprefix('val/')}." for text in texts if text.startswith("val/"))
    return {name: value for name, value in settings.items() if name in names or name.startswith(watched)}


def weights_identity(training: dict[str, Any], fingerprint: Fingerprint) -> str:
    """From the `training_settings`, and the fingerprint of those alone."""
    return digest([_by_contents(training, fingerprint), fingerprint.package, *fingerprint.plugins.values()])


def _by_contents(settings: dict[str, Any], fingerprint: Fingerprint) -> dict[str, Any]:
    """A data file, or the run to start from, counts by its contents and not by its path."""
    paths = settings.get("task.path")
    classes = {"file names": _short_names(paths)} if isinstance(paths, list) else {}  # they may be the labels
    return renamed(settings, fingerprint.data) | classes | {"init_from": fingerprint.start}


def _short_names(paths: list[Any]) -> list[str]:
    """Each file's name, with its folder's if the names repeat."""
    parts = [PurePath(str(path)).parts for path in paths]
    names_repeat = len({each[-1:] for each in parts}) < len(parts)
    return ["/".join(each[-2:] if names_repeat else each[-1:]) for each in parts]


def _first_to_differ(was: dict[str, str], now: dict[str, str]) -> str:
    return next((PurePath(path).name for path in (*now, *was) if was.get(path) != now.get(path)), "its files")


def is_installed(path: Path) -> bool:
    """Return True for a file of an installed package, and False for one of the user's own."""
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def has_effect(name: str) -> bool:
    return not _WITHOUT_EFFECT.fullmatch(name)


def renamed(node: Any, names: Mapping[str, str]) -> Any:
    """`node` with each text that is in `names` replaced, at any depth."""
    if isinstance(node, dict):
        return {key: renamed(value, names) for key, value in node.items()}
    if isinstance(node, list):
        return [renamed(value, names) for value in node]
    return names.get(node, node) if isinstance(node, str) else node


def leaves(node: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Every single value under its dotted name, also within lists."""
    if isinstance(node, dict):
        for key, value in node.items():
            yield from leaves(value, f"{name}.{key}" if name else key)
    elif isinstance(node, list):
        for value in node:
            yield from leaves(value, name)
    else:
        yield name, node


def shown(name: str, value: Any) -> str:
    """A setting's value in short, as it would be typed."""
    if isinstance(value, str):
        return PurePath(value).name if name.endswith(("path", "init_from")) else value
    if isinstance(value, list) and name.endswith("path"):
        return f"[{','.join(_short_names(value))}]"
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
    """The settings, each once: the model's copies of its parts are left out."""
    model = config["model"] if isinstance(config.get("model"), Mapping) else {}
    own = {name: value for name, value in model.items() if name not in PARTS or value != config.get(name)}
    sections = {name: value for name, value in config.items() if value is not None} | {"model": own}
    return {name: _whole_if_possible(value) for name, value in flatten(sections).items()}


def _whole_if_possible(value: Any) -> Any:
    """So that 0.0 and 0 are the same setting."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value
