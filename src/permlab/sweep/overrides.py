"""From overrides as they are typed to the list of a sweep's cells."""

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
from omegaconf import DictConfig, OmegaConf

from permlab.errors import SettingError
from permlab.runs.writing import write_file
from permlab.settings import user_path
from permlab.sweep.composer import NO_SWEEPERS, WHOLE_SWEEP_GROUPS, Composer, sweep_settings

MAX_RUNS = 10_000
_ONLY_FOR_FILES = ("path", "header", "encoding", "delimiter", "sheet")
_INSTEAD_OF_Y = ("label", "pair", "next")
TASK_PATHS = ("path", "test_path")
_FILE_SETTINGS = ["init_from", *(f"task.{name}" for name in TASK_PATHS)]
_COLUMN_SETTINGS = [
    f"task.{name}"
    for name in (
        "label",
        "input",
        "static",
        "numbers",
        "categories",
        "pair",
        "group",
        "split",
        "sheet",
        "sequence",
        "time",
    )
]
_TEXT_SETTINGS = ("task.delimiter", "task.encoding", "task.time_format", "task.label_pattern")
_NUMBER = re.compile(r"-?(0|[1-9]\d*)|0?\.\d+")
_ITEM = re.compile(r"""\s*('[^']*'|"[^"]*"|[^,]+?)\s*(?:,|$)""")


class Grid(NamedTuple):
    master: DictConfig  # holds Hydra's own settings, such as the launcher's
    cells: list[list[Override]]


def as_lines(overrides: Sequence[Any]) -> list[str]:
    for override in overrides:
        if not isinstance(override, str):
            raise SettingError(f'Give each override as a string of its own, such as "pe=rope", and not {override!r}.')
    return list(overrides)


def parsed(composer: Composer, line: str, multirun: bool) -> Override:
    if line.startswith(("+experiment=", "+debug=")):  # as users of Hydra are used to
        line = line.removeprefix("+")
    return composer.parse(quoted(line, multirun))


def name_and_values(line: str, multirun: bool = True) -> tuple[str, list[Any]]:
    """Read NAME=VALUE, or NAME=A,B, as `permlab train` does, for a command that composes no config."""
    try:
        override = OverridesParser.create().parse_override(quoted(line, multirun))
    except HydraException as error:
        raise SettingError(f"Cannot read {line!r}: write name=value.") from error
    if override.is_sweep_override():
        return override.key_or_group, [name_and_value(each)[1] for each in _values(override)]
    return override.key_or_group, OmegaConf.to_container(OmegaConf.create([override.value()]), resolve=True)  # type: ignore[return-value]


def name_and_value(line: str) -> tuple[str, Any]:
    """Read NAME=VALUE, and raise SettingError for several values."""
    name, values = name_and_values(line, multirun=False)
    if len(values) > 1:
        raise SettingError(f"{line} is a sweep: give one value, or a list in square brackets.")
    return name, values[0]


def expand(composer: Composer, lines: list[str], multirun: bool) -> Grid:
    """The product of the experiment's axes and the command's. The command narrows the experiment."""
    overrides = [parsed(composer, line, multirun) for line in lines]
    for override in overrides:
        _check_override(override)
    fixed = [
        each
        for each in overrides
        if each.is_hydra_override() or (composer.is_group(each) and not each.is_sweep_override())
    ]
    master = composer.compose([str(override.input_line) for override in fixed])
    _check_hydra(master.hydra)
    preset = [composer.parse(f"{name}={values}") for name, values in (master.hydra.sweeper.get("params") or {}).items()]
    may_sweep = multirun or master.hydra.runtime.choices.get("experiment") or preset or master.hydra.mode
    for override in overrides:
        if override.is_sweep_override() and not may_sweep:
            raise SettingError(f"{override.input_line} is a sweep: add -m, or write a list in square brackets.")
    by_name = {each.key_or_group: each for each in (*preset, *overrides) if not each.is_hydra_override()}
    axes = [_values(override) for override in by_name.values()]
    runs = math.prod(map(len, axes))
    if runs > MAX_RUNS:
        raise SettingError(f"The sweep has more than the limit of {MAX_RUNS:,} runs: split it into several.")
    if master.hydra.mode and master.hydra.mode.name == "RUN" and runs > 1:
        raise SettingError("hydra.mode=RUN allows one run, and this is a sweep: drop either.")
    cells = [list(map(composer.parse, cell)) for cell in itertools.product(*axes)]
    _check_cells_leave_hydra_alone(composer, cells, master, overrides)
    return Grid(master, cells)


def _check_cells_leave_hydra_alone(
    composer: Composer, cells: list[list[Override]], master: DictConfig, overrides: list[Override]
) -> None:
    """An option that only some runs have cannot say which runs there are, nor how they are launched."""
    given = tuple(each.key_or_group.replace("/", ".") for each in overrides if each.is_hydra_override())
    whole = sweep_settings(master)
    for lines in dict.fromkeys(
        tuple(str(each.input_line) for each in cell if composer.is_group(each)) for cell in cells
    ):
        for name, value in sweep_settings(composer.compose(list(lines))).items():
            if value != whole.get(name) and not name.startswith(given):
                raise SettingError(
                    f"With {' '.join(lines)}, a swept option sets {name}, which holds for a whole sweep. Run one "
                    "option after another, or move that setting to the command or an experiment."
                )


def _check_override(override: Override) -> None:
    name = override.key_or_group
    if name in ("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir"):
        raise SettingError(f"{name} has no effect here: use output_dir.")
    is_for_whole_sweep = override.is_hydra_override() or name in (*WHOLE_SWEEP_GROUPS, "output_dir")
    if name == "tune" and override.is_sweep_override():
        raise SettingError(f"{override.input_line}: write the settings in square brackets, as in tune=[a,b].")
    if is_for_whole_sweep and override.is_sweep_override():
        raise SettingError(f"{override.input_line}: {name} cannot be swept. Run one after another.")


def _check_hydra(hydra: DictConfig) -> None:
    if not str(hydra.sweeper._target_).endswith(".BasicSweeper"):
        raise SettingError(f"hydra/sweeper={hydra.runtime.choices['hydra/sweeper']} {NO_SWEEPERS}")
    if hydra.callbacks:
        raise SettingError(
            "hydra.callbacks are refused, since Hydra does not run the sweep. Use callbacks=NAME for Lightning's."
        )
    if hydra.job.chdir:
        raise SettingError("hydra.job.chdir is refused, since plug-ins and data are found from the working directory.")
    if hydra.output_subdir not in (None, ".hydra"):
        raise SettingError("hydra.output_subdir has no effect here: each run's folder holds its config.yaml.")


def _values(override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [str(override.input_line)]
    values = itertools.islice(override.sweep_string_iterator(), MAX_RUNS + 1) if override.is_discrete_sweep() else ()
    lines = [f"{override.get_key_element()}={value}" for value in values]
    if not lines:
        raise SettingError(f"{override.input_line} names no values to run: list them, or use range(start,stop).")
    return lines


def with_data(lines: list[str], data: Any, output_dir_of: Callable[[list[str]], Path]) -> list[str]:
    """`lines` with data in memory as the task. The workers get it as a file that is named for its contents."""
    from permlab.data.files.formats.memory import Columns

    columns = Columns.of(data)
    refused = [f"task.{each}" for each in (*_ONLY_FOR_FILES, *(_INSTEAD_OF_Y if columns.has_label else ()))]
    for line in lines:
        name, _, value = line.lstrip("+").partition("=")
        if (name == "task" and value != "file") or name in refused:
            raise SettingError(f"{line} does not go with data=, which is the task: drop either.")
    contents, lines = columns.stored(), [*lines, "task=file"]
    path = output_dir_of(lines) / ".data" / f"data-{hashlib.sha256(contents).hexdigest()[:10]}"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(path, contents)
    return [*lines, f"task.path={path}"]


def escaped(text: str) -> str:
    """`text` in a form in which OmegaConf takes no part of it for an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def quote(text: str) -> str:
    return QuotedString(escaped(text), Quote.single).with_quotes()


def _value(text: str, is_path: bool) -> str:
    already_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    is_number = not is_path and _NUMBER.fullmatch(text)
    return text if already_quoted or is_number or text == "null" else quote(text)


def quoted(override: str, multirun: bool) -> str:
    """`override` as Hydra's grammar needs it, which refuses much of what paths and column names can hold."""
    key, equals, text = override.partition("=")
    name = key.lstrip("+")
    is_file, is_column = name in _FILE_SETTINGS, name in _COLUMN_SETTINGS
    is_path = is_file or name == "output_dir"
    if not (equals and (is_path or is_column or name in _TEXT_SETTINGS)):
        return override

    def joined(items: list[str]) -> str:
        return ",".join(_value(item, is_path) for item in items)

    takes_list = is_column or (is_file and not os.path.exists(text))
    if takes_list and text.startswith("[") and text.endswith("]"):
        return f"{key}=[{joined(_ITEM.findall(text[1:-1]))}]"
    sweeps = _names_several_files(text) if is_file else multirun and is_column
    return f"{key}={joined(_ITEM.findall(text) if sweeps else [text])}"


def _names_several_files(text: str) -> bool:
    """A comma may also be part of one file's name."""
    return not user_path(text).exists() and all(user_path(item).exists() for item in text.split(","))
