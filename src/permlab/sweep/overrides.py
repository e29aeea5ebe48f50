"""Reading overrides as they are typed, and expanding them into the cells of a sweep's grid."""

import hashlib
import itertools
import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from permlab.errors import SettingError
from permlab.runs.plan import flatten
from permlab.runs.writing import write_file
from permlab.settings import user_path
from permlab.sweep.composer import NO_SWEEPERS, WHOLE_SWEEP_GROUPS, Composer

MAX_RUNS = 10_000
REPORT_SETTINGS = ("tune", "reciprocal_rank", "margin")  # they belong to the sweep, and are in no run's config

# The values of these settings are quoted for the user, since Hydra's grammar refuses much of what they can hold.
_FILE_SETTINGS = ("init_from", "task.path", "task.test_path")
_COLUMN_SETTINGS = (
    "task.label",
    "task.input",
    "task.static",
    "task.numbers",
    "task.categories",
    "task.pair",
    "task.group",
    "task.split",
    "task.sheet",
    "task.sequence",
    "task.time",
)
_TEXT_SETTINGS = ("output_dir", "task.delimiter", "task.encoding", "task.time_format", "task.label_pattern")
_NUMBER = re.compile(r"-?(0|[1-9]\d*)|0?\.\d+")
_LIST_ITEM = re.compile(r"""\s*('[^']*'|"[^"]*"|[^,]+?)\s*(?:,|$)""")


class Grid(NamedTuple):
    """A sweep's overrides, expanded.

    Attributes:
        master: The config of the overrides that are not swept. It holds Hydra's own settings, such as the launcher's.
        cells: The overrides of each combination of values.
    """

    master: DictConfig
    cells: list[list[Override]]


def expand(composer: Composer, arguments: Sequence[str], multirun: bool) -> Grid:
    """Return every combination of the swept values. A typed setting replaces an experiment's axis of that name."""
    overrides = [parse_override(composer, argument, multirun) for argument in arguments]
    for override in overrides:
        _check_override(override)
    for_hydra = list(filter(Override.is_hydra_override, overrides))
    unswept = [override for override in overrides if not override.is_sweep_override()]
    master = composer.compose(
        *(each.input_line for each in unswept if each.is_hydra_override() or composer.is_group(each))
    )
    hydra = master.hydra
    _check_hydra_settings(hydra)

    from_yaml = [composer.parse(f"{name}={values}") for name, values in (hydra.sweeper.get("params") or {}).items()]
    may_sweep = multirun or hydra.runtime.choices.get("experiment") or from_yaml or hydra.mode
    for override in overrides:
        if override.is_sweep_override() and not may_sweep:
            raise SettingError(f"{override.input_line} is a sweep: add -m, or write a list in square brackets.")
    by_name = {each.key_or_group: each for each in (*from_yaml, *overrides) if not each.is_hydra_override()}
    axes = list(map(_one_argument_per_value, by_name.values()))
    runs = math.prod(map(len, axes))
    if runs > MAX_RUNS:
        raise SettingError(f"The sweep has more than the limit of {MAX_RUNS:,} runs: split it into several.")
    if hydra.mode == RunMode.RUN and runs > 1:
        raise SettingError("hydra.mode=RUN allows one run, but this is a sweep: remove that setting.")
    grid = Grid(master, [list(map(composer.parse, cell)) for cell in itertools.product(*axes)])
    _check_swept_options(composer, grid, for_hydra)
    return grid


def group_arguments(composer: Composer, overrides: list[Override]) -> tuple[str, ...]:
    """Return the text of those overrides that choose a group's option."""
    return tuple(str(override.input_line) for override in overrides if composer.is_group(override))


def _one_argument_per_value(override: Override) -> list[str]:
    """Turn pe=none,rope into ["pe=none", "pe=rope"]."""
    if not override.is_sweep_override():
        return [str(override.input_line)]
    values = itertools.islice(override.sweep_string_iterator(), MAX_RUNS + 1) if override.is_discrete_sweep() else ()
    arguments = [f"{override.get_key_element()}={value}" for value in values]
    if not arguments:
        raise SettingError(f"{override.input_line} names no values to run: list them, or use range(start,stop).")
    return arguments


def _check_override(override: Override) -> None:
    name = override.key_or_group
    if name in ("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir"):
        raise SettingError(f"{name} has no effect here: use output_dir.")
    if not override.is_sweep_override():
        return
    if name == "tune":
        raise SettingError(f"{override.input_line}: write the settings in square brackets, as in tune=[a,b].")
    if override.is_hydra_override() or name in (*WHOLE_SWEEP_GROUPS, *REPORT_SETTINGS, "output_dir"):
        raise SettingError(f"{override.input_line}: {name} cannot be swept. Run the command once for each value.")


def _check_hydra_settings(hydra: DictConfig) -> None:
    if not hydra.sweeper._target_.endswith(".BasicSweeper"):
        raise SettingError(f"hydra/sweeper={hydra.runtime.choices['hydra/sweeper']} {NO_SWEEPERS}")
    if hydra.callbacks:
        raise SettingError(
            "hydra.callbacks are refused, since Hydra does not run the sweep. Use callbacks=NAME for Lightning's."
        )
    if hydra.job.chdir:
        raise SettingError("hydra.job.chdir is refused, since plug-ins and data are found from the working directory.")
    if hydra.output_subdir not in (None, ".hydra"):
        raise SettingError("hydra.output_subdir has no effect here: each run's folder holds its config.yaml.")


def _check_swept_options(composer: Composer, grid: Grid, for_hydra: list[Override]) -> None:
    """Refuse a swept option whose YAML sets Hydra's sweeper, launcher or callbacks, which would be ignored."""
    typed = tuple(override.key_or_group.replace("/", ".") for override in for_hydra)
    expected = _settings_of_sweep(grid.master)
    for arguments in dict.fromkeys(group_arguments(composer, cell) for cell in grid.cells):
        for name, value in _settings_of_sweep(composer.compose(*arguments)).items():
            if value != expected.get(name) and not name.startswith(typed):
                raise SettingError(
                    f"With {' '.join(arguments)}, a swept option sets {name}, which holds for a whole sweep. Run one "
                    "option at a time, or move that setting to the command line or to an experiment."
                )


def _settings_of_sweep(config: DictConfig) -> dict[str, Any]:
    sections = {name: OmegaConf.to_container(config.hydra[name]) for name in ("sweeper", "launcher", "callbacks")}
    return flatten(sections, "hydra.")


def with_data(arguments: Sequence[str], data: Any, output_dir_of: Callable[[list[str]], Path]) -> list[str]:
    """Save data in memory to a file that the workers can read, and return `arguments` with that file as the task.

    The file is named for its contents, so the same data give the same runs. `output_dir_of` returns the sweep's output
    folder for a list of overrides.
    """
    from permlab.data.files.formats.memory import Columns

    columns = Columns.of(data)
    refused = ["task.path", "task.header", "task.encoding", "task.delimiter", "task.sheet"]
    if columns.has_label:
        refused += ["task.label", "task.pair", "task.next"]
    for argument in arguments:
        name, _, value = argument.lstrip("+").partition("=")
        if name in refused or (name == "task" and value != "file"):
            raise SettingError(f"{argument} does not go with data=, which already provides that: remove one of them.")
    arguments = [*arguments, "task=file"]
    contents = columns.stored()
    path = output_dir_of(arguments) / ".data" / f"data-{hashlib.sha256(contents).hexdigest()[:10]}"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(path, contents)
    return [*arguments, f"task.path={path}"]


def check_strings(overrides: Sequence[Any]) -> None:
    """Raise SettingError unless each override that was passed from Python is a string."""
    for override in overrides:
        if not isinstance(override, str):
            raise SettingError(f'Give each override as a string of its own, such as "pe=rope", and not {override!r}.')


def parse_override(composer: Composer, argument: str, multirun: bool) -> Override:
    """Parse an override as the user typed it."""
    if argument.startswith(("+experiment=", "+debug=")):  # a habit from other Hydra projects
        argument = argument.removeprefix("+")
    return composer.parse(with_quotes(argument, multirun))


def name_and_values(argument: str, multirun: bool = True) -> tuple[str, list[Any]]:
    """Parse NAME=VALUE or NAME=A,B as `permlab train` does, for a command that composes no config."""
    try:
        override = OverridesParser.create().parse_override(with_quotes(argument, multirun))
    except HydraException as error:
        raise SettingError(f"Cannot read {argument!r}: write name=value.") from error
    if override.is_sweep_override():
        return override.key_or_group, [name_and_value(each)[1] for each in _one_argument_per_value(override)]
    values: Any = OmegaConf.to_container(OmegaConf.create([override.value()]), resolve=True)
    return override.key_or_group, values


def name_and_value(argument: str) -> tuple[str, Any]:
    """Parse NAME=VALUE, and raise SettingError if there are several values."""
    name, values = name_and_values(argument, multirun=False)
    if len(values) > 1:
        raise SettingError(f"{argument} is a sweep: give one value, or a list in square brackets.")
    return name, values[0]


def with_quotes(argument: str, multirun: bool) -> str:
    """Quote the paths, column names or patterns in an override, so that Hydra reads them as they were typed."""
    key, equals_sign, text = argument.partition("=")
    name = key.lstrip("+")
    if not equals_sign or name not in (*_FILE_SETTINGS, *_COLUMN_SETTINGS, *_TEXT_SETTINGS):
        return argument
    if name in _FILE_SETTINGS:  # brackets and commas may also be part of a file's name
        may_be_list = not os.path.exists(text)
        is_sweep = not user_path(text).exists() and all(user_path(each).exists() for each in text.split(","))
    else:
        may_be_list = name in _COLUMN_SETTINGS
        is_sweep = multirun and may_be_list

    def quote_each(items: list[str]) -> str:
        return ",".join(_quote_value(item, is_path=name in (*_FILE_SETTINGS, "output_dir")) for item in items)

    if may_be_list and text.startswith("[") and text.endswith("]"):
        return f"{key}=[{quote_each(_LIST_ITEM.findall(text[1:-1]))}]"
    return f"{key}={quote_each(_LIST_ITEM.findall(text) if is_sweep else [text])}"


def _quote_value(text: str, is_path: bool) -> str:
    is_quoted = re.fullmatch(r"""(['"]).*\1""", text, re.DOTALL)
    is_number = not is_path and _NUMBER.fullmatch(text)  # such as a column's index
    return text if is_quoted or is_number or text == "null" else quote(text)


def quote(text: str) -> str:
    """Return any text as a quoted value of Hydra's override grammar."""
    return QuotedString(escape_interpolations(text), Quote.single).with_quotes()


def escape_interpolations(text: str) -> str:
    """Escape each `${`, so that OmegaConf does not take it for an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
