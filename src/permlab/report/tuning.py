"""Choosing each setup's hyperparameters on the validation rows."""

from collections.abc import Sequence
from typing import Any

from permlab.errors import SettingError, suggestion
from permlab.report.runs import Run, is_under
from permlab.report.setups import OF_THE_TEST_SET, Setup, group_by, varying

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


def best_on_validation(candidates: list[Setup], tuned: Sequence[str], failed: list[Run]) -> dict[Setup, list[Setup]]:
    """For the candidates that differ only in the `tuned` settings: the best by its mean validation score, and them.

    One with a failed run comes last, since the mean of its other seeds would flatter it.
    """

    def criterion(setup: Setup) -> tuple[bool, tuple[float, ...]]:
        return not _runs_like(setup, failed, []), setup.validation_score()

    others = [name for name in varying(candidates) if name not in tuned]
    return {max(grid, key=criterion): grid for grid in group_by(candidates, others)}


def is_at_edge(name: str, best: Setup, grid: list[Setup], failed: list[Run]) -> bool:
    """Return True if the chosen value of a numeric setting is the least or the greatest that was tried, and not 0."""
    tried = [each.settings.get(name) for each in [*grid, *_runs_like(best, failed, [name])]]
    numbers = {value for value in tried if isinstance(value, int | float) and not isinstance(value, bool)}
    return len(numbers) > 1 and best.settings.get(name) in {min(numbers), max(numbers)} - {0}


def _runs_like(setup: Setup, runs: list[Run], except_in: list[str]) -> list[Any]:
    settings = {name: value for name, value in setup.settings.items() if value is not None and name not in except_in}
    return [run for run in runs if settings.items() <= run.settings.items()]
