"""Choose each setup's hyperparameters on the validation rows."""

from typing import Any

from permlab.errors import SettingError, suggestion
from permlab.report.runs import is_under
from permlab.report.setups import TEST_SET_SETTINGS, Setup

TUNED_BY_DEFAULT = ("optimizer", "scheduler")
# These change the rows or the score on which the choice would be made, or are not hyperparameters.
_NOT_TUNABLE = (*TEST_SET_SETTINGS, "data.validation_rows", "trainer.monitor", "seed", "twin")


def checked_tune(tune: Any, runs: list[dict[str, Any]]) -> list[str] | None:
    """Return the value of `tune=` as a list of names, or None for the default.

    Raise SettingError for a name that is not among the settings of `runs`, or that cannot be tuned.
    """
    if tune is None:
        return None
    names = list(map(str, tune if isinstance(tune, list | tuple) else [tune]))
    known = sorted(set().union(*runs))
    monitors_the_loss = any(settings.get("trainer.monitor") == "val/loss" for settings in runs)
    for name in names:
        if name not in known:
            raise SettingError(f"tune: {name} is not a setting of these runs.{suggestion(name, known)}")
        if is_under(name, _NOT_TUNABLE) or (monitors_the_loss and is_under(name, ["loss"])):
            raise SettingError(
                f"tune: {name} cannot be chosen on validation, because the scores of its values are not comparable. "
                "Leave it out of tune."
            )
    return names


def validation_scores(grid: list[Setup]) -> dict[Setup, tuple[float, ...]]:
    """Return each eligible candidate's mean validation score, over the seeds that all eligible candidates have.

    A candidate with a failed run is not eligible, since the mean of its other seeds would flatter it. If every
    candidate has one, all are eligible.
    """
    eligible = [setup for setup in grid if not setup.failures] or grid
    shared_seeds = set.intersection(*({run.seed for run in setup.runs} for setup in eligible))
    return {setup: setup.validation_score(seeds=shared_seeds) for setup in eligible}


def is_at_edge(name: str, best: Setup, grid: list[Setup]) -> bool:
    """Return True if the chosen value of a numeric setting is the smallest or largest that was tried, and is not 0."""
    tried: list[Any] = [*grid, *best.failed_runs(except_in=name)]
    values = [each.settings.get(name) for each in tried]
    numbers = {value for value in values if type(value) in (int, float)}
    return len(numbers) > 1 and best.settings.get(name) in {min(numbers), max(numbers)} - {0}
