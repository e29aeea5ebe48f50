"""Expanding overrides into the distinct runs of a sweep."""

import functools
import json
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from permlab.errors import SettingError, describe, suggestion
from permlab.report.tuning import checked_tune
from permlab.runs.fingerprint import Fingerprinter, git_commit, source_folders
from permlab.runs.folder import RunFolder
from permlab.runs.plan import GROUPS, PARTS, Plan, flatten, has_effect, settings_of, training_settings, weights_identity
from permlab.runs.plugins import code_folders
from permlab.settings import MARGINS, user_path
from permlab.sweep.checks import check_config, check_trainer_argument, declared_for_testing
from permlab.sweep.composer import Composer, composing, without_limits
from permlab.sweep.overrides import TASK_PATHS, Grid, expand, with_data

_FOR_THE_REPORT = ("tune", "reciprocal_rank", "margin")  # they are the sweep's, and no run's
_SECTIONS = (
    *GROUPS,
    "seed",
    "output_dir",
    "init_from",
    "audit",
    "probe",
    "data",
    "trainer",
    "twin",
    "quick_learners",
    *_FOR_THE_REPORT,
    "_limits_",
    "_own_twin_",
)
_PRECISIONS = {32: "32-true", 64: "64-true", 16: "16-mixed", "bf16": "bf16-mixed"}  # so that each has one identity


@dataclass(frozen=True)
class Sweep:
    plans: list[Plan]
    output_dir: Path
    hydra: DictConfig  # Hydra's own section, which holds the launcher's settings
    notes: list[str]
    config_dir: Path | None
    tune: list[str] | None
    reciprocal_rank: bool
    margin: float | None  # of its verdict

    @property
    def is_debug(self) -> bool:
        return self.plans[0].is_debug

    @property
    def is_one_local_run(self) -> bool:
        return len(self.plans) == 1 and self.hydra.hydra.runtime.choices["hydra/launcher"] == "joblib"

    def as_yaml(self, part: str, package: str | None = None) -> str:
        """The config of the first "job", or of "hydra", or "all"; or only the section that `package` names."""
        job, hydra = self.plans[0].config, to_plain(self.hydra, resolve=False)
        shown = {"job": job, "hydra": hydra, "all": hydra | job}[part]
        for name in package.split(".") if package and package != "_global_" else []:
            if not (isinstance(shown, dict) and name in shown):
                raise SettingError(f"--package {package} is not in this config: --cfg {part} shows it all.")
            shown = shown[name]
        return yaml.safe_dump(shown, sort_keys=False, allow_unicode=True).removesuffix("...\n")


def plan_sweep(
    lines: list[str],
    config_dir: Path | None,
    multirun: bool = True,
    command: str | None = None,
    data: Any = None,
    in_process: bool = False,
) -> Sweep:
    """Refuse what can be seen to be wrong without torch. Only `data`, if there is any, is written."""
    with composing(config_dir) as composer:
        planner = _Planner(composer)
        if data is not None:
            lines = with_data(lines, data, lambda lines: planner.output_dir(expand(composer, lines, multirun)))
        grid = expand(composer, lines, multirun)
        options = [f"--config-dir={config_dir}"] if config_dir else []
        plans = planner.plan(grid, command or shlex.join(["permlab", "train", "-m", *options, *lines]), in_process)
        hydra = OmegaConf.masked_copy(grid.master, "hydra")
        tune = checked_tune(planner.for_the_report["tune"], [plan.settings for plan in plans])
        reciprocal_rank = bool(planner.for_the_report["reciprocal_rank"])
        margin = planner.for_the_report["margin"]
        MARGINS.check("margin", margin)
        output_dir = planner.output_dir(grid)
        return Sweep(plans, output_dir, hydra, [*planner.notes], config_dir, tune, reciprocal_rank, margin)


class _Cell(NamedTuple):
    """What a cell's overrides come to, before any check. The fields are those of a Plan."""

    choices: dict[str, Any]
    config: dict[str, Any]
    changed: dict[str, Any]


class _Planner:
    """Takes cells one by one. Those that differ only in what cannot change their numbers become one run."""

    def __init__(self, composer: Composer) -> None:
        self.notes: dict[str, None] = {}
        self.for_the_report: dict[str, Any] = {}
        self._composer = composer
        self._applied: dict[str, bool] = {}
        self._names: set[str] = set()
        self._source = functools.cache(_run_to_start_from)

    def output_dir(self, grid: Grid) -> Path:
        config, choices, _ = self._configure(grid.cells[-1])
        chosen = _resolved(lambda: config.get("output_dir"))
        return Path(str(chosen or Path("outputs", choices.get("experiment") or "default"))).expanduser().absolute()

    def plan(self, grid: Grid, command: str, in_process: bool) -> list[Plan]:
        output_dir = self.output_dir(grid)
        cells = [self._resolve(overrides, output_dir) for overrides in grid.cells]
        self._check_all_applied()
        code_paths = code_folders(self._composer.config_dir)
        fingerprint, plans = Fingerprinter(code_paths), dict[str, Plan]()
        commit = git_commit(code_paths[0])
        for cell in cells:
            check_config(cell.config, "debug" in cell.choices, in_process)
            config = without_limits(cell.config)
            precision = config["trainer"]["precision"]
            config["trainer"]["precision"] = _PRECISIONS.get(precision, precision)
            digests = fingerprint(settings_of(config))
            plan = Plan(
                choices=cell.choices | {"seed": config["seed"]},
                config=config,
                changed=cell.changed,
                fingerprint=digests,
                code_paths=code_paths,
                source_folders=source_folders(digests.plugins, code_paths),
                commit=commit,
                command=command,
                for_testing=declared_for_testing(cell.config),
            )
            training = training_settings(plan.settings, plan.for_testing)
            plan = replace(plan, weights=weights_identity(training, fingerprint(training)))
            self._note_differences(plans.setdefault(plan.identity, plan), plan)
        return list(plans.values())

    def _check_all_applied(self) -> None:
        """A setting such as mask.radius may exist in some cells only, but it must exist somewhere."""
        for name, applied in self._applied.items():
            if not applied:
                check_trainer_argument(name)
                raise SettingError(
                    f"{name} is not a setting of the chosen options.{suggestion(name, sorted(self._names))} "
                    f"--cfg lists the settings, and +{name}=... adds one for a plug-in or the Trainer."
                )

    def _note_differences(self, kept: Plan, same: Plan) -> None:
        was, now = ({"logger": plan.choices["logger"], **plan.changed} for plan in (kept, same))
        for name in (name for name in was | now if was.get(name) != now.get(name)):
            reason = "its values come to the same" if has_effect(name) else "it changes no run's numbers"
            self.notes[f"Each run is trained once, with the first value of {name}: {reason}."] = None

    def _configure(self, cell: list[Override]) -> tuple[DictConfig, dict[str, Any], dict[str, Any]]:
        """The cell's config, its choices, and what the settings that it names were before."""
        groups = [override for override in cell if self._composer.is_group(override)]
        config, choices = self._composer.job_config([str(override.input_line) for override in groups])
        for file in self._composer.hidden_files(choices):
            self.notes[f"Using {file} in place of the packaged option of that name."] = None
        known = flatten(without_limits(to_plain(config, resolve=False)))
        if listed := [group for group in GROUPS if isinstance(known.get(group), list)]:
            raise SettingError(f"{listed[0]}: its YAML is a list. Write `_target_: my_file.MyClass` and its arguments.")
        self._names |= {*known, *choices}
        values = {override.key_or_group: override for override in cell if override not in groups}
        before = {name: OmegaConf.select(config, name, throw_on_resolution_failure=False) for name in values}
        for name, override in values.items():
            exists = is_among(name, known) or override.is_add() or override.is_force_add()
            self._applied[name] = self._applied.get(name, False) or exists
            if exists:
                self._composer.apply(override, config)
        return config, choices, before

    def _resolve(self, cell: list[Override], output_dir: Path) -> _Cell:
        config, choices, before = self._configure(cell)
        choices = {name: each for name, each in choices.items() if name != "experiment" and (each or name != "debug")}
        self._drop_ignored_parts(cell, config, choices)
        plain = to_plain(config, resolve=True)
        plain.pop("output_dir", None)
        self.for_the_report = {name: plain.pop(name, None) for name in _FOR_THE_REPORT}
        _drop_needless_twin(plain, choices)
        for name in (plain.get("task") or {}).pop("_for_positions_", []):  # the positions have their own copy
            del plain["task"][name]
        make_paths_absolute(plain.get("task") or {})
        if plain.get("init_from") is not None:
            plain["init_from"] = self._source(str(plain["init_from"]), output_dir)
        named = {name: value for name, value in settings_of(plain).items() if name in before and name != "seed"}
        # A learner of the user's may ignore the optimiser's defaults, so naming one of those is a change too.
        has_no_default = ("optimizer.", "scheduler.") if choices.get("learner") != "default" else ()
        changed = {
            name: value for name, value in named.items() if value != before[name] or name.startswith(has_no_default)
        }
        return _Cell(dict.fromkeys(GROUPS) | choices, plain, changed)

    def _drop_ignored_parts(self, cell: list[Override], config: DictConfig, choices: dict[str, Any]) -> None:
        named_sections = {override.key_or_group.partition(".")[0] for override in cell}
        for part, ignored_by in _unused_parts(to_plain(config, resolve=False)).items():
            if part in named_sections:
                once = f"so it is trained once for all of them, with {part} null"
                self.notes[f"{ignored_by}={choices.get(ignored_by)} ignores {part}, {once}."] = None
            config[part] = choices[part] = None


def is_among(name: str, settings: dict[str, Any]) -> bool:
    """Whether it names one of these settings, or a section of them."""
    return any(each == name or each.startswith(f"{name}.") for each in settings)


def _run_to_start_from(folder: str, output_dir: Path) -> str:
    from permlab.report.best_run import chosen_run

    run = chosen_run(user_path(folder).absolute(), output_dir)
    if not run.is_dir():
        raise SettingError(f"init_from={folder} is not a folder: name that of a finished run, or of a sweep.")
    return str(RunFolder(run).open().path)


def _drop_needless_twin(config: dict[str, Any], choices: dict[str, Any]) -> None:
    """Remove `twin` if it is false, or if `_own_twin_` says that the model is blind, so the run keeps its identity."""
    is_own_twin = "_own_twin_" in config and config.pop("_own_twin_").items() <= choices.items()
    if config.get("twin") is False or is_own_twin:
        config.pop("twin", None)


def make_paths_absolute(task: dict[str, Any]) -> None:
    for key in TASK_PATHS:
        if task.get(key) is not None:
            task[key] = _absolute(task[key])


def _unused_parts(config: dict[str, Any]) -> dict[str, str]:
    """The parts that have no effect, each with the group that ignores it.

    A part is in use if another section refers to it, as in `pe: ${pe}`, and no part in use lists it in `_ignores_`,
    unless another has it in `_needs_`.
    """

    def refers(section: Any, name: str) -> bool:
        return bool(re.search(rf"\$\{{\.*{re.escape(name)}[.}}]", json.dumps(section, default=str)))

    for name in config.keys() - _SECTIONS:
        if not refers(config, name):
            raise SettingError(f"{name} is not a setting, and nothing refers to it.{suggestion(name, list(_SECTIONS))}")
    used = [name for name in config if name not in PARTS]
    for section in used:  # the list grows, since a part may refer to another
        used += [part for part in PARTS if part not in used and refers(config.get(section), part)]
    declared = {
        part: section
        for section in used
        if isinstance(config.get(section), dict)
        for part in config[section].get("_ignores_") or []
    }
    sections = (config[name] for name in used if isinstance(config.get(name), dict))
    needed = {part for section in sections for part in section.get("_needs_") or []}
    unused = (declared.keys() - needed) | (set(PARTS) - set(used))
    return {part: declared.get(part, "model") for part in PARTS if part in unused}


def _absolute(paths: Any) -> str | list[str]:
    """A list of one path comes to the same as that path."""
    if isinstance(paths, list) and len(paths) != 1:
        return [str(_absolute(each)) for each in paths]
    path = paths[0] if isinstance(paths, list) else paths
    return str(user_path(str(path)).absolute())


def to_plain(config: DictConfig, resolve: bool) -> dict[str, Any]:
    return _resolved(lambda: OmegaConf.to_container(config, resolve=resolve, throw_on_missing=resolve))


def _resolved(read: Callable[[], Any]) -> Any:
    try:
        return read()
    except MissingMandatoryValue as error:
        raise SettingError(f"{error.full_key} needs a value: add {error.full_key}=... to the command.") from error
    except OmegaConfBaseException as error:
        raise SettingError(f"{error.full_key} cannot be resolved ({describe(error)}): mend its YAML.") from error
