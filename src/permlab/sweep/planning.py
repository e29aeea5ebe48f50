"""Turning overrides into the plans of a sweep's distinct runs, before anything is trained."""

import difflib
import functools
import json
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from permlab.errors import SettingError, describe, suggestion
from permlab.report.setups import checked_tune
from permlab.runs.fingerprint import Fingerprinter, git_commit, source_folders
from permlab.runs.folder import RunFolder
from permlab.runs.plan import GROUPS, PARTS, Plan, flatten, has_effect, settings_of, weights_identity
from permlab.runs.plugins import code_folders
from permlab.settings import MARGINS, PACKAGED, user_path
from permlab.sweep.checks import check_config, check_trainer_argument, declared_for_testing, sections_of
from permlab.sweep.composer import BASE_CONFIG, Composer, composing, without_planning_keys
from permlab.sweep.overrides import REPORT_SETTINGS, Grid, expand, group_arguments, with_data

_TOP_LEVEL_KEYS = (*BASE_CONFIG, *GROUPS, *REPORT_SETTINGS, "twin", "quick_learners", "_already_blind_")
# Lightning has two spellings of each precision. A run stores one, so that both give it the same identity.
_PRECISIONS = {32: "32-true", 64: "64-true", 16: "16-mixed", "bf16": "bf16-mixed"}
_SYNONYMS = {"target": "label", "learning_rate": "lr"}  # what other libraries call a setting


@dataclass(frozen=True)
class Sweep:
    """A planned sweep.

    Attributes:
        plans: The plan of each distinct run.
        output_dir: The folder for the runs and the report.
        hydra: A config with only Hydra's own section, which holds the launcher's settings.
        notes: What planning found that the user should know.
        config_dir: The folder of the user's options and plug-ins.
        tune: The settings that the report chooses on validation, or None for the default.
        reciprocal_rank: Whether the report ranks the PEs by their mean reciprocal rank.
        margin: The smallest gain that matters to the verdict, or None for the default.
    """

    plans: list[Plan]
    output_dir: Path
    hydra: DictConfig
    notes: list[str]
    config_dir: Path | None
    tune: list[str] | None
    reciprocal_rank: bool
    margin: float | None

    @property
    def is_debug(self) -> bool:
        return self.plans[0].is_debug

    @property
    def is_one_local_run(self) -> bool:
        return len(self.plans) == 1 and self.hydra.hydra.runtime.choices["hydra/launcher"] == "joblib"


def plan_sweep(
    arguments: Sequence[str],
    config_dir: Path | None,
    multirun: bool = True,
    command: str | None = None,
    data: Any = None,
    in_process: bool = False,
) -> Sweep:
    """Plan a sweep, and raise SettingError for any mistake that can be found without torch.

    Args:
        arguments: The overrides, as the user typed them.
        config_dir: The folder of the user's options and plug-ins.
        multirun: Whether commas in a value make a sweep, as with `-m`.
        command: The command line to record. By default it is one of `permlab train` with these overrides.
        data: Data in memory to train on. They are saved in the output folder, and nothing else is written.
        in_process: Whether the runs will train in this process, and so may use classes of the caller's script.
    """
    with composing(config_dir) as composer:
        planner = _Planner(composer)
        if data is not None:
            arguments = with_data(arguments, data, lambda given: planner.output_dir(expand(composer, given, multirun)))
        grid = expand(composer, arguments, multirun)
        options = [f"--config-dir={config_dir}"] if config_dir else []
        return planner.plan(grid, command or shlex.join(["permlab", "train", "-m", *options, *arguments]), in_process)


class _Planner:
    """Plans the cells of a grid. Cells that differ only in settings without any effect become one run."""

    def __init__(self, composer: Composer) -> None:
        self._composer = composer
        self._notes: list[str] = []
        self._report_settings: dict[str, Any] = {}
        self._known_names: set[str] = set()  # the groups and settings that any cell has
        self._applied_names: set[str] = set()  # those of the overrides that any cell has used
        self._source_run = functools.cache(_source_run)

    def output_dir(self, grid: Grid) -> Path:
        config, choices, _ = self._configure(grid.cells[-1])
        with _explaining_config_errors():
            folder = config.get("output_dir") or Path("outputs", choices.get("experiment") or "default")
        return user_path(str(folder)).absolute()

    def plan(self, grid: Grid, command: str, in_process: bool) -> Sweep:
        output_dir = self.output_dir(grid)
        drafts = [self._draft(cell, output_dir) for cell in grid.cells]
        self._check_all_applied(grid)

        code_paths = code_folders(self._composer.config_dir)
        fingerprinter = Fingerprinter(code_paths)
        commit = git_commit(code_paths[0])
        by_identity: dict[str, Plan] = {}
        for draft in drafts:
            check_config(draft.config, draft.is_debug, in_process)
            config = without_planning_keys(draft.config)
            precision = config["trainer"]["precision"]
            config["trainer"]["precision"] = _PRECISIONS.get(precision, precision)
            fingerprint = fingerprinter(settings_of(config))
            plan = Plan(
                choices=draft.choices | {"seed": config["seed"]},
                config=config,
                changed=draft.changed,
                fingerprint=fingerprint,
                code_paths=code_paths,
                source_folders=source_folders(fingerprint.plugins, code_paths),
                commit=commit,
                command=command,
                for_testing=declared_for_testing(draft.config),
            )
            plan = replace(plan, weights=weights_identity(plan, fingerprinter))
            first = by_identity.setdefault(plan.identity, plan)
            self._note_merged_cells(first, plan)

        plans = list(by_identity.values())
        margin = self._report_settings["margin"]
        MARGINS.check("margin", margin)
        return Sweep(
            plans=plans,
            output_dir=output_dir,
            hydra=OmegaConf.masked_copy(grid.master, "hydra"),
            notes=list(dict.fromkeys(self._notes)),
            config_dir=self._composer.config_dir,
            tune=checked_tune(self._report_settings["tune"], [plan.settings for plan in plans]),
            reciprocal_rank=bool(self._report_settings["reciprocal_rank"]),
            margin=margin,
        )

    def _draft(self, cell: list[Override], output_dir: Path) -> Plan:
        """Return a cell's choices, its resolved config and its changed settings. They have not been checked yet."""
        config, choices, defaults = self._configure(cell)
        choices.pop("experiment", None)
        if not choices.get("debug"):
            choices.pop("debug", None)
        self._drop_ignored_parts(cell, config, choices)

        plain = to_plain(config, resolve=True)
        plain.pop("output_dir", None)
        self._report_settings = {name: plain.pop(name, None) for name in REPORT_SETTINGS}
        _drop_needless_twin(plain, choices)
        task = plain.get("task") or {}
        for name in task.pop("_for_positions_", []):  # `positions` has its own copy of these by now
            del task[name]
        make_paths_absolute(task)
        if plain.get("init_from") is not None:
            plain["init_from"] = self._source_run(str(plain["init_from"]), output_dir)

        # The user's own learner may ignore the optimiser's defaults, so setting one counts as a change in any case.
        always_changed = () if choices.get("learner") == "default" else ("optimizer.", "scheduler.")
        changed = {}
        for name, value in settings_of(plain).items():
            if name in defaults and name != "seed" and (value != defaults[name] or name.startswith(always_changed)):
                changed[name] = value
        return Plan(choices=dict.fromkeys(GROUPS) | choices, config=plain, changed=changed)

    def _configure(self, cell: list[Override]) -> tuple[DictConfig, dict[str, Any], dict[str, Any]]:
        """Return a cell's config, the option of each group, and the default of each setting that the cell overrides."""
        composer = self._composer
        config, choices = composer.job_config(group_arguments(composer, cell))
        self._note_hidden_options(choices)
        settings = flatten(without_planning_keys(to_plain(config, resolve=False)))
        for group in GROUPS:
            if isinstance(settings.get(group), list):
                raise SettingError(f"{group}: its YAML is a list. Write `_target_: my_file.MyClass` and its arguments.")
        self._known_names.update(settings, choices)

        values = {override.key_or_group: override for override in cell if not composer.is_group(override)}
        defaults = {name: OmegaConf.select(config, name, throw_on_resolution_failure=False) for name in values}
        for name, override in values.items():
            if is_among(name, settings) or override.is_add() or override.is_force_add():
                composer.apply(override, config)
                self._applied_names.add(name)
        return config, choices, defaults

    def _check_all_applied(self, grid: Grid) -> None:
        """A setting such as mask.radius may exist in only some cells, but it must exist in one."""
        for override in grid.cells[0]:  # all cells override the same names
            name = override.key_or_group
            if name not in self._applied_names and not self._composer.is_group(override):
                check_trainer_argument(name)
                raise SettingError(f"{name} is not a setting of the chosen options. {_advice(name, self._known_names)}")

    def _drop_ignored_parts(self, cell: list[Override], config: DictConfig, choices: dict[str, Any]) -> None:
        """Set the parts that have no effect to null, so that cells that differ only in them become one run."""
        overridden = {override.key_or_group.partition(".")[0] for override in cell}
        for part, ignored_by in _ignored_parts(to_plain(config, resolve=False)).items():
            if part in overridden:
                option = f"{ignored_by}={choices.get(ignored_by)}"
                self._notes.append(f"{option} ignores {part}, so its runs store {part} as null, and do not vary it.")
            config[part] = choices[part] = None

    def _note_hidden_options(self, choices: dict[str, Any]) -> None:
        config_dir = self._composer.config_dir
        if config_dir and config_dir != PACKAGED:
            for group, option in choices.items():
                name = f"{group}/{option}.yaml"
                if (config_dir / name).exists() and (PACKAGED / name).exists():
                    self._notes.append(f"Using {config_dir / name} in place of the packaged option of that name.")

    def _note_merged_cells(self, first: Plan, duplicate: Plan) -> None:
        kept, dropped = ({"logger": plan.choices["logger"], **plan.changed} for plan in (first, duplicate))
        for name in kept | dropped:
            if kept.get(name) != dropped.get(name):
                reason = "the values mean the same" if has_effect(name) else "that setting cannot change a result"
                self._notes.append(f"Each run is trained once, with the first value of {name}, since {reason}.")


def _advice(unknown: str, known: Iterable[str]) -> str:
    """Suggest the setting whose last part is closest to that of `unknown`, preferably from the same section."""
    if unknown in ("task.path", "task.label"):
        return "To train on your own data, add task=file."
    section, _, key = unknown.rpartition(".")
    public = [name for name in sorted(known) if not name.endswith("_")]  # not `_target_` and its like
    same_section_last = sorted(public, key=lambda name: name.startswith(section))
    by_key = {name.rpartition(".")[2]: name for name in same_section_last}
    closest = difflib.get_close_matches(_SYNONYMS.get(key, key), by_key, n=1, cutoff=0.7)
    if closest:
        return f"Did you mean {by_key[closest[0]]}?"
    return f"See `permlab train --cfg` for the settings. To add one for a plug-in or the Trainer, write +{unknown}=..."


def _source_run(folder: str, output_dir: Path) -> str:
    """Return the folder of the run that `init_from` means. For a sweep's folder, that is its best run."""
    from permlab.report.best_run import chosen_run

    run = chosen_run(user_path(folder).absolute(), output_dir)
    if not run.is_dir():
        raise SettingError(f"init_from={folder} is not a folder: name the folder of a finished run, or of a sweep.")
    return str(RunFolder(run).open().path)


def _drop_needless_twin(config: dict[str, Any], choices: dict[str, Any]) -> None:
    """Remove `twin` if it is false, or if `_already_blind_` says that the model is blind already.

    The run then has the same identity as one from a sweep without twins.
    """
    is_blind = "_already_blind_" in config and config.pop("_already_blind_").items() <= choices.items()
    if config.get("twin") is False or is_blind:
        config.pop("twin", None)


def _ignored_parts(config: dict[str, Any]) -> dict[str, str]:
    """Return the parts of an unresolved config that have no effect, each with the group that ignores it.

    A part has an effect if a section that is in use refers to it, as in `pe: ${pe}`. A section can cancel that by
    listing the part in `_ignores_`, unless another lists it in `_needs_`.
    """
    for name in config:
        if name not in _TOP_LEVEL_KEYS and not _refers_to(config, name):
            raise SettingError(f"{name} is not a setting, and no YAML refers to it.{suggestion(name, _TOP_LEVEL_KEYS)}")
    used = [name for name in config if name not in PARTS]
    for name in used:  # the list grows, since a part may refer to another
        used += [part for part in PARTS if part not in used and _refers_to(config.get(name), part)]

    ignored_by: dict[str, str] = {}
    needed: list[str] = []
    sections = sections_of(config)
    for name in filter(sections.get, used):
        ignored_by |= dict.fromkeys(sections[name].get("_ignores_") or [], name)
        needed += sections[name].get("_needs_") or []
    return {
        part: ignored_by.get(part, "model")
        for part in PARTS
        if part not in used or (part in ignored_by and part not in needed)
    }


def _refers_to(section: Any, name: str) -> bool:
    """Return True if a section holds an interpolation such as `${name}` or `${name.key}`."""
    return bool(re.search(rf"\$\{{\.*{re.escape(name)}[.}}]", json.dumps(section, default=str)))


def is_among(name: str, settings: Iterable[str]) -> bool:
    """Return True if `name` is one of these dotted names, or a section that holds one of them."""
    return any(f"{setting}.".startswith(f"{name}.") for setting in settings)


def make_paths_absolute(task: dict[str, Any]) -> None:
    """Change the task's paths in place. A list of one path becomes that path, so that both give the same run."""
    for key in ("path", "test_path"):
        value = task.get(key)
        if value is not None:
            paths = value if isinstance(value, list) else [value]
            paths = [str(user_path(str(path)).absolute()) for path in paths]
            task[key] = paths[0] if len(paths) == 1 else paths


def to_plain(config: DictConfig, resolve: bool) -> Any:
    """Convert a config to dicts and lists. With `resolve`, fill in its interpolations and refuse missing values."""
    with _explaining_config_errors():
        return OmegaConf.to_container(config, resolve=resolve, throw_on_missing=resolve)


@contextmanager
def _explaining_config_errors() -> Iterator[None]:
    try:
        yield
    except MissingMandatoryValue as error:
        raise SettingError(f"{error.full_key} needs a value: add {error.full_key}=... to the command.") from error
    except OmegaConfBaseException as error:
        raise SettingError(f"{error.full_key} cannot be resolved ({describe(error)}): correct its YAML.") from error
