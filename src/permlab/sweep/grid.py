"""From overrides to the list of a sweep's cells."""

import itertools
import math
from typing import NamedTuple

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig

from permlab.errors import SettingError
from permlab.limits import MAX_RUNS
from permlab.sweep.composer import Composer


class Grid(NamedTuple):
    master: DictConfig  # holds Hydra's own settings, such as the launcher's
    cells: list[list[Override]]


def expand(composer: Composer, lines: list[str], multirun: bool) -> Grid:
    """The product of the experiment's axes and the command's. The command narrows the experiment."""
    overrides = [composer.parse(line) for line in lines]
    for override in overrides:
        if override.key_or_group in ("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir"):
            raise SettingError(f"{override.key_or_group} has no effect here: use output_dir.")
        if override.is_sweep_override() and (
            override.is_hydra_override() or override.key_or_group in ("experiment", "output_dir")
        ):
            raise SettingError(
                f"{override.input_line}: {override.key_or_group} cannot be swept. Run one after another."
            )
    fixed = [
        each
        for each in overrides
        if each.is_hydra_override() or (composer.is_group(each) and not each.is_sweep_override())
    ]
    master = composer.compose([str(override.input_line) for override in fixed])
    preset = [composer.parse(f"{name}={values}") for name, values in (master.hydra.sweeper.get("params") or {}).items()]
    if not (multirun or master.hydra.runtime.choices.get("experiment") or preset or master.hydra.mode):
        for override in overrides:
            if override.is_sweep_override():
                raise SettingError(f"{override.input_line} is a sweep: add -m, or write a list in square brackets.")
    by_name = {each.key_or_group: each for each in (*preset, *overrides) if not each.is_hydra_override()}
    axes = [_values(override) for override in by_name.values()]
    if math.prod(map(len, axes)) > MAX_RUNS:
        raise SettingError(f"The sweep has more than the limit of {MAX_RUNS:,} runs: split it into several.")
    return Grid(master, [list(map(composer.parse, cell)) for cell in itertools.product(*axes)])


def _values(override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [str(override.input_line)]
    values = itertools.islice(override.sweep_string_iterator(), MAX_RUNS + 1) if override.is_discrete_sweep() else ()
    lines = [f"{override.get_key_element()}={value}" for value in values]
    if not lines:
        raise SettingError(f"{override.input_line} names no values to run: list them, or use range(start,stop).")
    return lines
