"""Composing configs with Hydra, and creating its launchers. No other module uses Hydra's private names.

`@hydra.main` composes the config anew for every job, lets packaged options hide the user's, and fails with the argparse
of Python 3.14. So this module calls Hydra's config loader itself.
"""

import copy
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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
from permlab.runs.plan import GROUPS, RUN_FOLDER
from permlab.settings import PACKAGED, read_packaged

BASE_CONFIG = read_packaged(PACKAGED / "config.yaml")
WHOLE_SWEEP_GROUPS = ("experiment", "debug")  # all runs of a sweep have the same option of these
ALL_GROUPS = (*GROUPS, *WHOLE_SWEEP_GROUPS)
NO_SWEEPERS = "is refused, since all runs of a sweep are planned at its start. To search, call permlab.train in a loop."

_BASE_CONFIG_NAME = "_permlab_"  # not "config", which a file in the user's folder could hide
_OPTIONAL_GROUPS = (*WHOLE_SWEEP_GROUPS, "metrics", "callbacks", "logger")  # these may be null, or a list
_EXTRA_BY_LAUNCHER = {"submitit_slurm": "slurm", "submitit_local": "slurm", "ray": "ray"}
_HYDRA_STATE_LOCK = threading.Lock()


class Composer:
    """Composes configs from the user's folder and the packaged groups. The user's files take precedence.

    Get one from `composing`. Its methods cache their results, since a sweep asks the same many times.
    """

    def __init__(self, config_dir: Path | None) -> None:
        _set_up_hydra()
        OmegaConf.register_new_resolver("hydra", _resolve_hydra_key, replace=True)
        ConfigStore.instance().store(_BASE_CONFIG_NAME, OmegaConf.create(without_planning_keys(BASE_CONFIG)))
        search_path = create_config_search_path(str(PACKAGED))
        if config_dir:
            search_path.prepend("command-line", f"file://{config_dir}")
        self.config_dir = config_dir
        self._loader = ConfigLoaderImpl(search_path)
        self._parser = OverridesParser.create(config_loader=self._loader)
        self.parse = functools.cache(self._parse)
        self.options = functools.cache(self._options)
        self.compose = functools.cache(self._compose)

    def _parse(self, argument: str) -> Override:
        try:
            return self._parser.parse_overrides([argument])[0]
        except HydraException as error:
            raise SettingError(
                f"Cannot read {argument!r}: write name=value, and put a value with special characters in quotes, "
                "as in \"name='a (b)'\"."
            ) from error

    def _options(self, group: str) -> list[str]:
        return self._loader.repository.get_group_options(group, ObjectType.CONFIG)

    def is_group(self, override: Override) -> bool:
        """Return True if the override chooses a group's option, such as pe=rope, and False if it sets a value."""
        return "." not in override.key_or_group and bool(self.options(override.key_or_group))

    def _compose(self, *arguments: str) -> DictConfig:
        """Return the whole config, with Hydra's own section. It is cached, so callers must not change it."""
        as_empty_list = {f"{group}=null": f"{group}=[]" for group in _OPTIONAL_GROUPS}  # Hydra refuses the first form
        overrides = [as_empty_list.get(argument, argument) for argument in arguments]
        for override in map(self.parse, overrides):
            if self.is_group(override) and not override.is_delete():
                group = override.key_or_group
                value = override.value()
                for option in value if isinstance(value, list) and group in _OPTIONAL_GROUPS else [value]:
                    self._check_option(group, option)
        try:
            return self._loader.load_configuration(_BASE_CONFIG_NAME, overrides, RunMode.MULTIRUN)
        except MissingConfigException as error:
            cause = str(error).splitlines()[0]
            raise SettingError(f"{cause}: correct the name, or add the file to --config-dir.") from error
        except Exception as error:
            cause = _on_one_line(error) or describe(error.__cause__ or error)
            raise SettingError(f"The config cannot be composed: {cause}") from error

    def job_config(self, arguments: Sequence[str]) -> tuple[DictConfig, dict[str, str | None]]:
        """Compose the chosen options. Return a copy of the config without Hydra's section, and each group's option."""
        whole = self.compose(*arguments)
        choices = {group: each for group, each in whole.hydra.runtime.choices.items() if not group.startswith("hydra/")}
        for override in map(self.parse, arguments):
            options = override.value()
            if isinstance(options, list):  # Hydra records only the last of them
                choices[override.key_or_group] = "+".join(map(str, options)) or None
        config = OmegaConf.masked_copy(whole, [str(key) for key in whole if key != "hydra"])
        OmegaConf.set_struct(config, True)
        return config, choices

    def apply(self, override: Override, config: DictConfig) -> None:
        """Change a value of `config` in place."""
        try:
            ConfigLoaderImpl._apply_overrides_to_config([override], config)
        except HydraException as error:
            raise SettingError(f"{override.input_line}: {_on_one_line(error)}") from error

    def _check_option(self, group: str, option: object) -> None:
        options = self.options(group)
        if option in options or (isinstance(option, str) and "/" in option):
            return
        if group == "hydra/launcher" and option in _EXTRA_BY_LAUNCHER:
            extra = _EXTRA_BY_LAUNCHER[str(option)]
            raise SettingError(f'{group}={option} is not installed: run pip install ".[{extra}]" in the clone.')
        if group == "hydra/sweeper":
            raise SettingError(f"{group}={option} {NO_SWEEPERS}")
        if str(option) in options:
            raise SettingError(f"{group}={option} is not read as text: put it in quotes, as in \"{group}='{option}'\".")
        name = "null" if option is None else str(option)
        raise SettingError(
            f"{group}={name} is not an option.{suggestion(name, options)} Use one of {', '.join(options)}."
        )


@contextmanager
def composing(config_dir: Path | None) -> Iterator[Composer]:
    """Yield a Composer. Hydra keeps its state in globals, so those of the caller are set aside until the block ends."""
    with _HYDRA_STATE_LOCK:
        Plugins.instance()  # the first call registers Hydra's own configs and sources
        store = ConfigStore.instance()
        singletons = Singleton._instances
        resolvers = BaseContainer._resolvers
        stored_options = store.repo
        Singleton._instances = {kind: singletons[kind] for kind in (Plugins, ConfigStore, SourcesRegistry)}
        BaseContainer._resolvers = dict(resolvers)
        store.repo = dict(stored_options)
        # Hydra would merge an option that the caller has stored into the packaged option of the same name.
        for group in stored_options.keys() & ALL_GROUPS:
            options = stored_options[group].items()
            store.repo[group] = {name: node for name, node in options if not (PACKAGED / group / name).exists()}
        try:
            yield Composer(config_dir)
        finally:
            Singleton._instances = singletons
            BaseContainer._resolvers = resolvers
            store.repo = stored_options


def without_planning_keys(node: Any) -> Any:
    """Return a config without `_limits_` and `_lr_`, which only planning needs, and which a run does not store."""
    if not isinstance(node, dict):
        return node
    return {name: without_planning_keys(value) for name, value in node.items() if name not in ("_limits_", "_lr_")}


def launcher_for(config: DictConfig, folder: Path, task_function: Callable[[Any], Any]) -> Any:
    """Create the launcher that `config` names.

    When it launches the override `job_file=NAME`, it calls `task_function` with a config whose `job_file` is the path
    of that file in `folder`.
    """
    _set_up_hydra()
    config.hydra.sweep.dir = str(folder).replace("${", r"\${")
    config.hydra.sweep.subdir = ""
    config.hydra.output_subdir = None
    config.hydra.job.chdir = False
    loader: Any = _JobLoader()
    context = HydraContext(config_loader=loader, callbacks=Callbacks(config))
    return Plugins.instance().instantiate_launcher(hydra_context=context, task_function=task_function, config=config)


class _JobLoader:
    """Replaces Hydra's config loader within a job. The job's file holds its config, so nothing is composed again."""

    def load_sweep_config(self, master: DictConfig, overrides: list[str]) -> DictConfig:
        config = copy.deepcopy(master)
        path = f"{master.hydra.sweep.dir}/{overrides[0].removeprefix('job_file=')}"
        OmegaConf.update(config, "job_file", path.replace("${", r"\${"), force_add=True)
        return config


def _set_up_hydra() -> None:
    version.setbase("1.3")
    setup_globals()
    JobRuntime().set("name", "permlab")


def _resolve_hydra_key(name: str) -> str:
    """Resolve `${hydra:name}` in a user's YAML."""
    known = {"runtime.output_dir": RUN_FOLDER, "runtime.cwd": str(Path.cwd())}
    if name not in known:
        raise SettingError(f"a run is planned before Hydra starts it, so only {' and '.join(known)} are known")
    return known[name]


def _on_one_line(error: Exception) -> str:
    return " ".join(str(error).split())
