"""Composing configs with Hydra, and getting its launchers. No other file uses Hydra's private names.

Hydra's own entry point composes anew for every job, lets packaged options hide the user's, and fails on the
argparse of Python 3.14. So its loader is driven from here.
"""

import copy
import textwrap
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime, setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.basecontainer import BaseContainer

from permlab.errors import SettingError, describe, suggestion
from permlab.runs.plan import GROUPS, RUN_FOLDER, flatten
from permlab.settings import PACKAGED

BASE = yaml.safe_load((PACKAGED / "config.yaml").read_text(encoding="utf-8"))
_PRIMARY = "_permlab_"  # not "config", which a file in the user's folder might hide
_EXTRAS = {"submitit_slurm": "slurm", "submitit_local": "slurm", "ray": "ray"}
WHOLE_SWEEP_GROUPS = ("experiment", "debug")
_OPTIONAL = (*WHOLE_SWEEP_GROUPS, "metrics", "callbacks", "logger")  # these may be null, or a list
_GLOBALS = threading.Lock()
NO_SWEEPERS = "is refused, since a sweep is planned whole before it starts. To search, call permlab.train in a loop."


def without_limits(node: Any) -> Any:
    """`node` without the keys that only planning needs. Hydra would copy them for each cell, and a run store them."""
    if not isinstance(node, dict):
        return node
    return {name: without_limits(value) for name, value in node.items() if name not in ("_limits_", "_lr_")}


def sweep_settings(config: DictConfig) -> dict[str, Any]:
    """Those of Hydra's settings that say which runs there are, and how they are launched."""
    sections = {name: OmegaConf.to_container(config.hydra[name]) for name in ("sweeper", "launcher", "callbacks")}
    return flatten(sections, "hydra.")


class Composer:
    """Composes from the user's folder and the packaged groups. The user's files win."""

    def __init__(self, config_dir: Path | None) -> None:
        _set_globals()
        ConfigStore.instance().store(_PRIMARY, OmegaConf.create(without_limits(BASE)))
        search_path = create_config_search_path(str(PACKAGED))
        if config_dir:
            search_path.prepend("command-line", f"file://{config_dir}")
        self.config_dir = config_dir
        self._loader = ConfigLoaderImpl(search_path)
        self._parser = OverridesParser.create(config_loader=self._loader)
        self._options: dict[str, list[str]] = {}
        self._parsed: dict[str, Override] = {}
        self._composed: dict[tuple[str, ...], DictConfig] = {}

    def parse(self, line: str) -> Override:
        if line not in self._parsed:
            try:
                (self._parsed[line],) = self._parser.parse_overrides([line])
            except HydraException as error:
                raise SettingError(
                    f"Cannot read {line!r}: write name=value, and put a value with special characters in quotes, "
                    "as in \"name='a (b)'\"."
                ) from error
        return self._parsed[line]

    def options(self, group: str) -> list[str]:
        if group not in self._options:
            self._options[group] = self._loader.repository.get_group_options(group, ObjectType.CONFIG)
        return self._options[group]

    def is_group(self, override: Override) -> bool:
        return "." not in override.key_or_group and bool(self.options(override.key_or_group))

    def hidden_files(self, choices: dict[str, str | None]) -> list[Path]:
        """The user's files among `choices` that take the place of packaged ones."""
        folder = self.config_dir or PACKAGED
        if folder == PACKAGED:
            return []
        names = [f"{group}/{option}.yaml" for group, option in choices.items()]
        return [folder / name for name in names if (folder / name).exists() and (PACKAGED / name).exists()]

    def compose(self, lines: list[str]) -> DictConfig:
        """The whole config, with its `hydra` section. Callers share it, so they must not change it."""
        if tuple(lines) not in self._composed:
            self._composed[tuple(lines)] = self._load(lines)
        return self._composed[tuple(lines)]

    def _load(self, lines: list[str]) -> DictConfig:
        none_chosen = {f"{group}=null": f"{group}=[]" for group in _OPTIONAL}  # Hydra takes only the second
        lines = [none_chosen.get(line, line) for line in lines]
        for override in map(self.parse, lines):
            if self.is_group(override) and not override.is_delete():
                chosen = override.value()
                for option in chosen if isinstance(chosen, list) and override.key_or_group in _OPTIONAL else [chosen]:
                    self._check_option(override.key_or_group, option)
        try:
            return self._loader.load_configuration(_PRIMARY, lines, RunMode.MULTIRUN)
        except MissingConfigException as error:
            raise SettingError(
                f"{str(error).splitlines()[0]}: mend the name, or add the file to --config-dir."
            ) from error
        except Exception as error:
            words = " ".join(str(error).split()) or describe(error.__cause__ or error)
            raise SettingError(f"The config cannot be composed: {words}") from error

    def _check_option(self, group: str, option: object) -> None:
        options = self.options(group)
        if option in options or (isinstance(option, str) and "/" in option):
            return
        if group == "hydra/launcher" and option in _EXTRAS:
            raise SettingError(
                f'{group}={option} is not installed: run pip install ".[{_EXTRAS[str(option)]}]" in the clone.'
            )
        if group == "hydra/sweeper":
            raise SettingError(f"{group}={option} {NO_SWEEPERS}")
        if str(option) in options:
            raise SettingError(f"{group}={option} is read as a value: put it in quotes, as in \"{group}='{option}'\".")
        shown = "null" if option is None else option
        raise SettingError(
            f"{group}={shown} is not an option.{suggestion(str(option), options)} Use one of {', '.join(options)}."
        )

    def job_config(self, lines: list[str]) -> tuple[DictConfig, dict[str, str | None]]:
        """A copy of the config for these group choices, without Hydra's section, and the option of each group."""
        whole = self.compose(lines)
        choices = {
            str(group): option
            for group, option in whole.hydra.runtime.choices.items()
            if not group.startswith("hydra/")
        }
        for override in map(self.parse, lines):  # of a list, Hydra notes the last
            if isinstance(listed := override.value(), list):
                choices[override.key_or_group] = "+".join(map(str, listed)) or None
        config = OmegaConf.masked_copy(whole, [str(key) for key in whole if key != "hydra"])
        OmegaConf.set_struct(config, True)
        return config, choices

    def apply(self, override: Override, config: DictConfig) -> None:
        try:
            ConfigLoaderImpl._apply_overrides_to_config([override], config)
        except HydraException as error:
            raise SettingError(f"{override.input_line}: {' '.join(str(error).split())}") from error


@contextmanager
def composing(config_dir: Path | None) -> Iterator[Composer]:
    """Hydra keeps its state in globals. Within this they are permlab's, and after it the caller's again."""
    with _GLOBALS:
        Plugins.instance()
        store = ConfigStore.instance()
        before = Singleton._instances, BaseContainer._resolvers, store.repo
        Singleton._instances = {kind: before[0][kind] for kind in (Plugins, ConfigStore, SourcesRegistry)}
        BaseContainer._resolvers = dict(BaseContainer._resolvers)
        # Hydra would merge a stored option of the caller's into the packaged one of that name.
        store.repo = store.repo | {
            group: {name: node for name, node in store.repo[group].items() if not (PACKAGED / group / name).exists()}
            for group in store.repo.keys() & {*GROUPS, *WHOLE_SWEEP_GROUPS}
        }
        try:
            composer = Composer(config_dir)
            OmegaConf.register_new_resolver("hydra", _of_hydra, replace=True)
            yield composer
        finally:
            Singleton._instances, BaseContainer._resolvers, store.repo = before


def _of_hydra(name: str) -> str:
    """`${hydra:name}` in a user's YAML."""
    known = {"runtime.output_dir": RUN_FOLDER, "runtime.cwd": str(Path.cwd())}
    if name not in known:
        raise SettingError(f"a run is planned before Hydra starts it, so only {' and '.join(known)} are known")
    return known[name]


def describe_groups(config_dir: Path | None) -> str:
    with composing(config_dir) as composer:
        lines = [f"  {group}: {', '.join(composer.options(group))}" for group in (*GROUPS, *WHOLE_SWEEP_GROUPS)]
    return "\n".join(["groups:", *(textwrap.fill(line, 100, subsequent_indent="      ") for line in lines), ""])


class _JobLoader:
    """Stands in for Hydra's config loader in a job, whose config is composed already."""

    def load_sweep_config(self, master: DictConfig, overrides: list[str]) -> DictConfig:
        config = copy.deepcopy(master)
        path = f"{master.hydra.sweep.dir}/{overrides[0].partition('=')[2]}"
        OmegaConf.update(config, "job_file", path.replace("${", r"\${"), force_add=True)
        return config


def launcher_for(config: DictConfig, folder: Path, job: Callable[[Any], Any]) -> Any:
    """The launcher that `config` names. For `job_file=NAME`, `job` gets that file in `folder` as `.job_file`."""
    _set_globals()
    config.hydra.sweep.dir, config.hydra.sweep.subdir = str(folder).replace("${", r"\${"), ""
    config.hydra.output_subdir, config.hydra.job.chdir = None, False
    loader: Any = _JobLoader()
    context = HydraContext(config_loader=loader, callbacks=Callbacks(config))
    return Plugins.instance().instantiate_launcher(hydra_context=context, task_function=job, config=config)


def _set_globals() -> None:
    version.setbase("1.3")
    setup_globals()
    JobRuntime().set("name", "permlab")
