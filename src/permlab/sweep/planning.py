"""From a sweep's cells to the distinct runs that they come to."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from permlab.errors import SettingError, describe
from permlab.runs.fingerprint import Fingerprinter
from permlab.runs.plan import GROUPS, PARTS, Plan, flatten, settings_of
from permlab.sweep.checks import SEVERAL_DEVICES, check_config
from permlab.sweep.composer import Composer, suggestion
from permlab.sweep.quoting import PATH_SETTINGS

_SECTIONS = (*GROUPS, "seed", "output_dir", "probe", "data", "trainer", "optimizer")


@dataclass
class Planner:
    """Takes cells one by one. Those that differ only in what their model ignores become one run."""

    composer: Composer
    code_paths: list[str]
    command: str
    plans: dict[str, Plan] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    output_dir: Path = Path()
    _applied: dict[str, bool] = field(default_factory=dict)
    _names: set[str] = field(default_factory=set)

    def plan(self, cells: list[list[Override]]) -> None:
        resolved = [self._resolve(cell) for cell in cells]
        # A setting such as mask.radius may exist in some cells only, but it must exist somewhere.
        for name in (name for name, applied in self._applied.items() if not applied):
            if name in ("trainer.strategy", "trainer.num_nodes"):
                raise SettingError(SEVERAL_DEVICES)
            raise SettingError(
                f"{name} is not a setting of the chosen options.{suggestion(name, sorted(self._names))} "
                f"--cfg lists the settings, and +{name}=... adds one for a plug-in."
            )
        fingerprint = Fingerprinter(self.code_paths)
        for choices, config, changed in resolved:
            check_config(config)
            plan = Plan(
                choices=choices | {"seed": config["seed"]},
                config=config,
                changed=changed,
                fingerprint=fingerprint(settings_of(config)),
                code_paths=self.code_paths,
                command=self.command,
            )
            self.plans.setdefault(plan.identity, plan)

    def _resolve(self, cell: list[Override]) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        groups = [override for override in cell if self.composer.is_group(override)]
        config, choices = self.composer.job_config([str(override.input_line) for override in groups])
        for file in self.composer.hidden_files(choices):
            self.notes[f"Using {file} in place of the packaged option of that name."] = None
        defaults = flatten(_plain(config, resolve=False))
        if listed := [group for group in GROUPS if isinstance(defaults.get(group), list)]:
            raise SettingError(f"{listed[0]}: its YAML is a list. Write `_target_: my_file.MyClass` and its arguments.")
        self._names |= {*defaults, *choices}
        values = [override for override in cell if override not in groups]
        for override in values:
            name = override.key_or_group
            exists = (
                override.is_add()
                or override.is_force_add()
                or any(f"{each}.".startswith(f"{name}.") for each in defaults)
            )
            self._applied[name] = self._applied.get(name, False) or exists
            if exists:
                self.composer.apply(override, config)
        experiment = choices.pop("experiment", None)
        for part, user in _ignored(_plain(config, resolve=False)).items():
            if any(override.key_or_group.partition(".")[0] == part for override in cell):
                note = (
                    f"{user}={choices.get(user)} ignores {part}, so it is trained once for all of them, with "
                    f"{part} null."
                )
                self.notes[note] = None
            config[part] = choices[part] = None
        plain = _plain(config, resolve=True)
        for name in PATH_SETTINGS:
            section, _, key = name.rpartition(".")
            node = plain.get(section) or {} if section else plain
            if node.get(key) is not None:
                node[key] = str(Path(str(node[key])).expanduser().absolute())
        self.output_dir = Path(plain.pop("output_dir", None) or Path("outputs", experiment or "default").absolute())
        named, settings = {override.key_or_group for override in values} - {"seed"}, settings_of(plain)
        changed = {name: value for name, value in settings.items() if name in named and value != defaults.get(name)}
        return {group: choices.pop(group, None) for group in GROUPS} | choices, plain, changed


def _ignored(config: dict[str, Any]) -> dict[str, str]:
    """The parts that have no effect, each with the group that ignores it.

    A part is in use if another section refers to it, as in `pe: ${pe}`, and no part in use lists it in `_ignores_`.
    """

    def refers(section: Any, name: str) -> bool:
        return bool(re.search(rf"\$\{{\.*{re.escape(name)}[.}}]", json.dumps(section, default=str)))

    for name in config.keys() - _SECTIONS:
        if not refers(config, name):
            raise SettingError(f"{name} is not a setting, and nothing refers to it.{suggestion(name, list(_SECTIONS))}")
    used = [name for name in config if name not in PARTS]
    for section in used:  # grows as it goes
        used += [part for part in PARTS if part not in used and refers(config.get(section), part)]
    declared = {
        part: section
        for section in used
        if isinstance(config.get(section), dict)
        for part in config[section].get("_ignores_") or []
    }
    return {part: declared.get(part, "model") for part in PARTS if part in declared or part not in used}


def _plain(config: DictConfig, resolve: bool) -> dict[str, Any]:
    try:
        plain: Any = OmegaConf.to_container(config, resolve=resolve, throw_on_missing=resolve)
    except MissingMandatoryValue as error:
        raise SettingError(f"{error.full_key} needs a value: add {error.full_key}=... to the command.") from error
    except OmegaConfBaseException as error:
        raise SettingError(f"{error.full_key} cannot be resolved ({describe(error)}): mend its YAML.") from error
    return plain
