"""Choosing each setup's hyperparameters on the validation rows."""

from typing import Any

from permlab.errors import SettingError, suggestion
from permlab.report.runs import Run, is_under
from permlab.report.setups import OF_THE_TEST_SET, Setup, agree

TUNED_BY_DEFAULT = ("optimizer", "scheduler")
# These change the rows or the score by which the choice would be made, or are no choice of the user's.
_NOT_TUNABLE = (*OF_THE_TEST_SET, "data.validation_rows", "trainer.monitor", "seed", "twin")


def checked_tune(tune: Any, runs: list[dict[str, Any]]) -> list[str] | None:
    """Return `tune=` as a list, or None for the default. Raise SettingError unless runs of these settings allow it."""
    if tune is None:
        return None
    names = list(map(str, tune if isinstance(tune, list | tuple) else [tune]))
    known = sorted({name for settings in runs for name in settings})
    monitors_the_loss = any(settings.get("trainer.monitor") == "val/loss" for settings in runs)
    for name in names:
        if name not in known:
            raise SettingError(f"tune: {name} is not a setting of these runs.{suggestion(name, known)}")
        if is_under(name, _NOT_TUNABLE) or (monitors_the_loss and is_under(name, ["loss"])):
            raise SettingError(
                f"tune: {name} cannot be chosen on validation, since the scores of its values are not comparable."
            )
    return names


def validation_scores(grid: list[Setup], failed: list[Run]) -> dict[Setup, tuple[float, ...]]:
    """The mean validation score of each candidate that can be chosen, over the seeds that they all have.

    One with a failed run cannot, unless all have one, since the mean of its other seeds would flatter it.
    """
    eligible = [setup for setup in grid if not runs_like(setup, failed)] or grid
    shared = set.intersection(*({run.seed for run in setup.runs} for setup in eligible))
    return {setup: setup.validation_score(seeds=shared) for setup in eligible}


def is_at_edge(name: str, best: Setup, grid: list[Setup], failed: list[Run]) -> bool:
    """Return True if the chosen value of a numeric setting is the least or the greatest that was tried, and not 0."""
    tried = [each.settings.get(name) for each in [*grid, *runs_like(best, failed, except_in=name)]]
    numbers = {value for value in tried if isinstance(value, int | float) and not isinstance(value, bool)}
    return len(numbers) > 1 and best.settings.get(name) in {min(numbers), max(numbers)} - {0}


def runs_like(setup: Setup, runs: list[Run], except_in: str = "") -> list[Any]:
    """Those of `runs` that have the setup's settings."""
    return [run for run in runs if agree(setup, run, {*setup.settings, *run.settings} - {except_in})]
