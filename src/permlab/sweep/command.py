"""`permlab train`."""

import os
import shlex
import tempfile
from collections import Counter
from pathlib import Path

import yaml
from rich.console import Console

from permlab.errors import SettingError
from permlab.report.terminal import new_console, short_path
from permlab.runs.folder import RunFolder
from permlab.runs.manifest import Manifest
from permlab.runs.plan import Plan
from permlab.sweep.composer import Composer
from permlab.sweep.grid import expand
from permlab.sweep.planning import Planner
from permlab.sweep.quoting import quoted

_MOST_RUNS_THAT_TENSORBOARD_TICKS = 40


def train(
    arguments: list[str], overrides: list[str], multirun: bool, config_dir: Path | None, show_config: bool
) -> int:
    """Run a sweep to its report, and return the exit status."""
    console = new_console()
    composer = Composer(config_dir)
    grid = expand(composer, [quoted(override, multirun) for override in overrides], multirun)
    code_paths = [str(path) for path in dict.fromkeys([config_dir, Path.cwd()]) if path]
    planner = Planner(composer, code_paths, shlex.join(["permlab", "train", *arguments]))
    planner.plan(grid.cells)
    plans, output_dir = list(planner.plans.values()), planner.output_dir
    if show_config:
        console.print(yaml.safe_dump(plans[0].config, sort_keys=False, allow_unicode=True), end="")
        return 0
    runs = list(zip(plans, _folders(output_dir, plans), strict=True))
    manifest = Manifest(planner.command, [folder.path.name for _, folder in runs])
    manifest.write(output_dir)
    for note in planner.notes:
        console.print(note)
    failures = 0
    if waiting := _still_to_do(runs, console):
        from permlab.sweep.supervising import supervise  # brings in NumPy and the launchers

        crowded = len(runs) > _MOST_RUNS_THAT_TENSORBOARD_TICKS
        hint = " (with this many runs, tick some in its left panel)" if crowded else ""
        console.print(f"Watch with: tensorboard --logdir {shlex.quote(short_path(output_dir))}{hint}")
        failures = supervise(grid.master, output_dir, waiting, console)
    if failures < len(runs) or len(runs) > 1:
        from permlab.report.publishing import publish

        publish(output_dir, console, manifest)
    if failures and len(runs) > 1:
        console.print(f"{failures} of {len(runs)} runs failed. The same command tries them again.", style="red")
    return 1 if failures else 0


def _folders(output_dir: Path, plans: list[Plan]) -> list[RunFolder]:
    """Each run's folder. One that exists is known by its hash, whatever the words before it."""
    try:
        (output_dir / ".sweeps").mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output_dir).close()
        existing = {name.rpartition("-")[2]: name for name in os.listdir(output_dir)}
    except OSError as error:
        raise SettingError(
            f"output_dir={output_dir} cannot be written ({error.strerror}): choose another folder."
        ) from error
    return [RunFolder(output_dir / existing.get(plan.identity, plan.folder_name)) for plan in plans]


def _still_to_do(runs: list[tuple[Plan, RunFolder]], console: Console) -> list[tuple[Plan, RunFolder]]:
    standings = [folder.standing(plan) for plan, folder in runs]
    if done := sum(standing.done for standing in standings):
        console.print(f"Skipping {done} of {len(runs)} runs: already finished.")
    for reason, count in Counter(standing.reason for standing in standings if standing.reason).items():
        console.print(f"Running {count} again: {reason}. What was there is kept in .replaced.")
    pairs = zip(standings, runs, strict=True)
    if saved := sum(standing.can_continue and folder.checkpoint.exists() for standing, (_, folder) in pairs):
        console.print(f"Continuing {saved} from a checkpoint.")
    return [run for run, standing in zip(runs, standings, strict=True) if not standing.done]
