"""`permlab.evaluate`, which scores the weights of finished runs again with other test settings."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from permlab.errors import PermlabError, SettingError, about_file
from permlab.report.best_run import runs_at
from permlab.runs.folder import RunFolder
from permlab.runs.plan import PARTS, Plan, flatten, is_only_for_testing, leaves, renamed
from permlab.runs.plugins import config_folder
from permlab.settings import user_path
from permlab.sweep.checks import check_all_limits, check_devices, check_metrics, declared_for_testing
from permlab.sweep.composer import Composer, composing
from permlab.sweep.overrides import check_strings, escape_interpolations, parse_override
from permlab.sweep.planning import is_among, make_paths_absolute, to_plain
from permlab.training.trust import Trust

# These settings affect training, but may still be changed when trained weights are scored.
_FREE_AFTER_TRAINING = ("task.path", "task.exact_labels", "task.positive", "trainer.accelerator", "trainer.devices")


def evaluate(
    folder: str | os.PathLike[str],
    *overrides: str,
    config_dir: str | os.PathLike[str] | None = None,
    trust: bool = False,
) -> list[dict[str, Any]]:
    """Score the weights of finished runs with other test settings. Nothing is trained, and nothing is written.

    Rows that the weights were trained or validated on are left out, with a warning that says how many.

    Args:
        folder: A run's folder, or a sweep's folder to score each of its finished runs.
        *overrides: Test settings, such as "task.test_lengths=[50]", "task.test_path=new.csv" or "metrics=[f1]".
        config_dir: A folder of your own options and plug-ins. Giving it also means `trust=True`.
        trust: Whether a run's config may import code that is not permlab's, such as its plug-ins.

    Returns:
        For each run, a dict with its "folder" and its "metrics".

    Example:
        >>> (run,) = permlab.evaluate("outputs/first", "task.test_lengths=[40]")
        >>> run["metrics"]["test/accuracy@40"]
    """
    check_strings(overrides)
    try:
        scores, notes = evaluate_runs(user_path(folder), overrides, Trust(config_folder(config_dir), trust))
    except OSError as error:
        raise PermlabError(about_file(error)) from error
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return scores


def evaluate_runs(folder: Path, arguments: Sequence[str], trust: Trust) -> tuple[list[dict[str, Any]], list[str]]:
    """Return the scores of each run in `folder`, as `evaluate` does, and the notes for the user."""
    runs = [RunFolder(run.folder).open() for run in runs_at(folder.absolute())]
    with composing(trust.config_dir) as composer:
        overrides = [parse_override(composer, argument, multirun=False) for argument in arguments]
        plans = [_with_test_overrides(run.plan, overrides, composer) for run in runs]
        for override in overrides:
            name = override.key_or_group
            if not composer.is_group(override) and not any(is_among(name, flatten(plan.config)) for plan in plans):
                raise SettingError(f"{name} is not a setting of the runs in {folder}.")

    from permlab.training.rescoring import rescore  # it imports torch, for which a mistake should not wait

    scores = []
    notes: list[str] = []
    for run, plan in zip(runs, plans, strict=True):
        metrics = rescore(run, plan, trust, lambda note, details="": notes.append(note))
        scores.append({"folder": str(run.path), "metrics": metrics})
    return scores, list(dict.fromkeys(notes))


def _with_test_overrides(plan: Plan, overrides: list[Override], composer: Composer) -> Plan:
    """Return a stored run's plan with the overrides applied. As in a sweep, a setting that it lacks is skipped."""
    config = _as_editable_config(plan.config)
    allowed = (*_FREE_AFTER_TRAINING, *plan.for_testing, *declared_for_testing(plan.config))
    for override in sorted(overrides, key=composer.is_group, reverse=True):  # metrics=f1 before metrics.f1.average=...
        name = override.key_or_group
        if override.is_sweep_override():
            raise SettingError(f"{override.input_line} is a sweep: write a list in square brackets, or evaluate twice.")
        if name == "metrics":
            with_metrics, _ = composer.job_config([str(override.input_line)])
            config.metrics = to_plain(with_metrics, resolve=False).get("metrics") or {}
        elif composer.is_group(override) or override.is_force_add() or is_among(name, flatten(to_plain(config, False))):
            changes_a_score = is_only_for_testing(name) and name not in ("audit", "probe")
            if not changes_a_score and name not in allowed:
                raise SettingError(
                    f"{name} cannot be changed for trained weights: train a new run with it. Here you can set "
                    "task.test_lengths, task.test_path, metrics, data.test_rows, data.length_rows or pe.stretch."
                )
            composer.apply(override, config)
    plain = to_plain(config, resolve=True)
    make_paths_absolute(plain["task"])
    check_metrics(plain)
    check_devices(plain["trainer"]["devices"])
    check_all_limits(plain)
    return replace(plan, config=plain)


def _as_editable_config(stored: dict[str, Any]) -> DictConfig:
    # A stored config is resolved already, so a text in it that looks like `${...}` must not be resolved again.
    escaped = {text: escape_interpolations(text) for _, text in leaves(stored) if isinstance(text, str)}
    config = OmegaConf.create(renamed(stored, escaped))
    for part in PARTS:  # restore links such as `pe: ${pe}`, so that an override of pe.stretch reaches the model
        if part in stored["model"] and stored["model"][part] == stored.get(part, ...):
            config.model[part] = f"${{{part}}}"
    return config
