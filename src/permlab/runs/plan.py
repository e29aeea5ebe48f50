"""A run's plan, which holds everything that determines the run, and helpers for nested configs."""

import hashlib
import json
import re
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

import yaml

from permlab.runs.integrity import validated
from permlab.scoring.metrics import CHOOSABLE

PARTS = ("pe", "positions", "mask", "pool")  # the groups that a model may use or ignore
GROUPS = ("task", "model", *PARTS, "learner", "optimizer", "scheduler", "loss", "metrics", "callbacks", "logger")
_DEFAULT_CHOICES = {
    "model": "transformer",
    "positions": "index",
    "learner": "default",
    "optimizer": "adamw",
    "scheduler": "auto",
    "loss": "auto",
}
# These settings say where a run trains and how it is watched. They cannot change its numbers.
_WITHOUT_EFFECT = re.compile(
    r"(logger|quick_learners|.*\._optional_|callbacks\.(.*\.)?(dirpath|save_dir|filename)"
    r"|trainer\.(devices|num_nodes|strategy|checkpoint_seconds|log_every_n_steps|num_sanity_val_steps|profiler"
    r"|detect_anomaly|enable_\w+))(\..*)?"
)
# These change a run's scores and not its weights. Before a run reuses weights, it checks that this held for its task.
_ONLY_TESTING = re.compile(r"audit|probe|data\.(test|length)_rows|task\.test_(lengths|path)|metrics(\..*)?")
_SHORT_NAME_LENGTH = 48  # settings that do not vary are added to a folder's name only up to this length
_MAX_NAME_BYTES = 140
RUN_FOLDER = "<run folder>"  # a placeholder in a config, since the folder's name is derived from the config


@dataclass(frozen=True)
class Fingerprint:
    """Digests of the code and the files that a run depends on.

    Attributes:
        package: The digest of permlab's code for training and scoring.
        plugins: The digest of each plug-in file, by its path.
        data: The digest of each data file, by its path.
        start: The digest of the checkpoint that `init_from` names.
    """

    package: str | None = None
    plugins: dict[str, str] = field(default_factory=dict)
    data: dict[str, str] = field(default_factory=dict)
    start: str | None = None


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Everything that determines a run. It is stored as plan.json, and again within result.json.

    Attributes:
        choices: The seed, and the option of each config group. That is None for a group that the run ignores.
        config: The resolved config.
        changed: The settings that the command changed from their defaults, by their dotted names.
        fingerprint: The digests of the run's code and data.
        code_paths: The folders that are searched for plug-ins.
        source_folders: The folders in which its plug-ins were found, which may also be others on Python's path.
        commit: The git commit of `--config-dir`, or of the working directory if there is none.
        command: The command line of the sweep.
        for_testing: The settings whose YAML says `affects_training: false`.
        weights: A digest that is equal for runs that train the same weights.
    """

    choices: dict[str, Any]
    config: dict[str, Any]
    changed: dict[str, Any] = field(default_factory=dict)
    fingerprint: Fingerprint = Fingerprint()
    code_paths: list[str] = field(default_factory=list)
    source_folders: list[str] = field(default_factory=list)
    commit: str | None = None
    command: str = ""
    for_testing: list[str] = field(default_factory=list)
    weights: str | None = None

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Plan":
        """Parse the contents of plan.json or of result.json."""
        return validated(cls, {**stored, "choices": stored["choices"] | stored.get("ignored", {})})

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The choices and the dotted settings that can change the run's numbers."""
        return {name: value for name, value in (self.choices | settings_of(self.config)).items() if has_effect(name)}

    @cached_property
    def identity(self) -> str:
        """A digest that is equal for runs with the same settings and the same data."""
        return digest(_with_digests_for_paths(self.settings, self.fingerprint))

    @property
    def is_debug(self) -> bool:
        return bool(self.choices.get("debug"))

    @property
    def has_natural_repeats(self) -> bool:
        """Whether the task's YAML says that a test row may be a copy of a training row."""
        return bool(self.config["task"].get("_natural_repeats_"))

    @property
    def verdict_metric(self) -> str | None:
        """The metric that `trainer.monitor` names, if a verdict can be given in that metric."""
        name = str(self.settings.get("trainer.monitor")).removeprefix("val/")
        return name if name in CHOOSABLE else None

    @property
    def input_files(self) -> list[Path]:
        """The data files and the plug-ins, at the paths that they had when the run was planned."""
        return list(map(Path, self.fingerprint.data | self.fingerprint.plugins))

    @property
    def overrides(self) -> dict[str, str]:
        """The overrides that describe the run, by the names of their settings, as in {"pe": "pe=rope"}."""
        choices = {name: each for name, each in self.choices.items() if each not in (None, _DEFAULT_CHOICES.get(name))}
        named = choices | self.changed
        return {name: f"{name}={shown(name, value)}" for name, value in named.items() if has_effect(name)}

    def overrides_including(self, varying: Container[str]) -> dict[str, str]:
        """Return `overrides`, and also the settings that are `varying` within a sweep but at their default here."""
        overrides = self.overrides
        for name, value in self.settings.items():
            is_ignored_part = value is None and name in self.choices
            if name in varying and not is_ignored_part:
                overrides.setdefault(name, f"{name}={shown(name, value)}")
        return overrides

    @property
    def label(self) -> str:
        return " ".join(self.overrides.values())

    def test_set_digest(self, test_digest: str | None = None) -> str:
        """Return a digest that is equal for runs that one verdict can compare, since they have the same test rows."""
        of_rows = ("task", "data.seed", "data.test")
        settings = {name: value for name, value in self.settings.items() if name.startswith(of_rows)}
        if self.verdict_metric:
            settings["metric"] = self.verdict_metric
        if test_digest:
            settings["test_digest"] = test_digest
        files = self.fingerprint.data
        return digest([renamed(settings, files), list(files.values()), self.fingerprint.package])

    def folder_name(self, varying: Container[str]) -> str:
        """Return a name for the run's folder, such as "sorted,pe=rope,seed=0-1f2e3d4c5b".

        The settings that are `varying` within the sweep come first, since TensorBoard cuts a long name short.
        """
        overrides = self.overrides_including(varying)
        leading = dict.fromkeys(["task", *(name for name in overrides if name in varying), "pe", "seed"])
        text = ",".join(overrides.pop(name) for name in leading if name in overrides).removeprefix("task=")
        for override in sorted(overrides.values(), key=lambda each: not each.startswith("task.")):
            if override not in ("mask=none", "pool=mean") and len(text) + len(override) < _SHORT_NAME_LENGTH:
                text += f",{override}"
        text = re.sub(r"[^\w.=,+-]+", "_", text)
        if self.config.get("twin"):  # a pattern such as *pe=rope* should find a model, and not its twin as well
            text = f"twin,{text.replace('=', '-')}"
        text = text.encode()[:_MAX_NAME_BYTES].decode(errors="ignore").lstrip(".")
        return f"{text}-{self.identity}"

    def change_since(self, stored: "Plan") -> str | None:
        """Say how the code or the data differ from those of a `stored` plan with the same settings, or return None."""
        old = stored.fingerprint
        new = self.fingerprint
        if old.start != new.start:
            return "the weights in init_from changed"
        if stored.identity != self.identity:
            return f"the data file {_first_changed_file(old.data, new.data)} changed"
        if list(old.plugins.values()) != list(new.plugins.values()):
            return f"the plug-in code in {_first_changed_file(old.plugins, new.plugins)} changed"
        return "permlab's code changed" if old.package != new.package else None


def is_only_for_testing(name: str) -> bool:
    """Return True for a setting that can change a run's scores, but not its weights."""
    return bool(_ONLY_TESTING.fullmatch(name))


def weights_identity(plan: Plan, fingerprinter: Callable[[dict[str, Any]], Fingerprint]) -> str:
    """Return a digest of all that can change a run's weights. The names of its options do not count."""
    settings = {
        name: value
        for name, value in plan.settings.items()
        if name not in (*GROUPS, *plan.for_testing) and not is_only_for_testing(name)
    }
    # A metric changes the weights if `trainer.monitor` or a callback watches it.
    watched = tuple(
        f"metrics.{value.removeprefix('val/')}." for _, value in leaves(settings) if str(value).startswith("val/")
    )
    settings |= {name: value for name, value in plan.settings.items() if name.startswith(watched)}
    fingerprint = fingerprinter(settings)
    return digest([_with_digests_for_paths(settings, fingerprint), fingerprint.package, *fingerprint.plugins.values()])


def _with_digests_for_paths(settings: dict[str, Any], fingerprint: Fingerprint) -> dict[str, Any]:
    """Replace the paths of data files and of `init_from` by their digests, so that moving a file changes nothing."""
    replaced = renamed(settings, fingerprint.data) | {"init_from": fingerprint.start}
    paths = settings.get("task.path")
    if isinstance(paths, list):  # the names of several files may be their labels
        replaced["file names"] = _short_names(paths)
    return replaced


def _short_names(paths: list[Any]) -> list[str]:
    """Return each file's name. If two files have the same name, put each file's folder in front."""
    parts = [PurePath(str(path)).parts for path in paths]
    names_repeat = len({each[-1:] for each in parts}) < len(parts)
    first_kept = -2 if names_repeat else -1
    return ["/".join(each[first_kept:]) for each in parts]


def _first_changed_file(old: dict[str, str], new: dict[str, str]) -> str:
    return next((PurePath(path).name for path in new | old if old.get(path) != new.get(path)), "its files")


def is_installed(path: Path) -> bool:
    """Return True for a file of an installed package, and False for one of the user's own."""
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def has_effect(name: str) -> bool:
    """Return True for a setting that can change a run's numbers."""
    return not _WITHOUT_EFFECT.fullmatch(name)


def renamed(node: Any, names: Mapping[str, str]) -> Any:
    """Return a copy of a nested config in which each string value that is a key of `names` is replaced."""
    if isinstance(node, dict):
        return {key: renamed(value, names) for key, value in node.items()}
    if isinstance(node, list):
        return [renamed(value, names) for value in node]
    return names.get(node, node) if isinstance(node, str) else node


def leaves(node: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each scalar of a nested config with its dotted name. The items of a list share the list's name."""
    if isinstance(node, dict):
        for key, value in node.items():
            yield from leaves(value, f"{name}.{key}" if name else key)
    elif isinstance(node, list):
        for value in node:
            yield from leaves(value, name)
    else:
        yield name, node


def shown(name: str, value: Any) -> str:
    """Format a setting's value as it would be typed on the command line, but with paths cut to the file's name."""
    if isinstance(value, str):
        return PurePath(value).name if name.endswith(("path", "init_from")) else value
    if isinstance(value, list) and name.endswith("path"):
        return f"[{','.join(_short_names(value))}]"
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def as_yaml(config: Any) -> str:
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)


def digest(data: Any) -> str:
    """Return a short hash of any value that JSON can hold."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:10]


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn a nested config into one dict with dotted names. Lists stay whole."""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return flat


def settings_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten a config, without the model's copies of its parts: `model.pe.base` only repeats `pe.base`."""
    sections = {name: value for name, value in config.items() if value is not None}
    model = config.get("model")
    if isinstance(model, Mapping):
        sections["model"] = {
            name: each for name, each in model.items() if name not in PARTS or each != config.get(name)
        }
    return {name: _as_int_if_whole(value) for name, value in flatten(sections).items()}


def _as_int_if_whole(value: Any) -> Any:
    """Turn 2.0 into 2, so that both give a run the same identity."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value
