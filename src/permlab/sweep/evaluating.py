"""`permlab.evaluate`."""

import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import OmegaConf

from permlab.errors import PermlabError, SettingError, about_file
from permlab.report.best_run import runs_at
from permlab.runs.folder import RunFolder
from permlab.runs.plan import PARTS, Plan, flatten, is_only_for_testing, leaves, renamed
from permlab.runs.plugins import config_folder
from permlab.settings import user_path
from permlab.sweep.checks import check_devices, check_metric_entries, check_settings_limits, declared_for_testing
from permlab.sweep.composer import Composer, composing
from permlab.sweep.overrides import as_lines, escaped, parsed
from permlab.sweep.planning import is_among, make_paths_absolute, to_plain
from permlab.training.trust import Trust

# These change no weight of a trained run.
_FOR_SCORING = ("task.path", "task.exact_labels", "task.positive", "trainer.accelerator", "trainer.devices")


def evaluate(
    folder: str | os.PathLike[str],
    *overrides: str,
    config_dir: str | os.PathLike[str] | None = None,
    trust: bool = False,
) -> list[dict[str, Any]]:
    """Score stored weights with other settings for testing. Nothing is trained, and no stored score changes.

    Rows that the weights were trained or validated on are left out, with a warning that says how many.

    Args:
        folder: A run's folder, or a sweep's for each of its finished runs.
        overrides: Settings for testing, such as "task.test_lengths=[50]", "task.test_path=new.csv" or "metrics=[f1]".
        config_dir: A folder of your own options and plug-ins. Giving it also means `trust=True`.
        trust: Allow a run's config to import code that is not permlab's.

    Returns:
        For each run, a dict with its "folder" and its "metrics".

    Example:
        >>> (run,) = permlab.evaluate("outputs/first", "task.test_lengths=[40]")
        >>> run["metrics"]["test/accuracy@40"]
    """
    try:
        found, notes = evaluate_runs(user_path(folder), as_lines(overrides), Trust(config_folder(config_dir), trust))
    except OSError as error:
        raise PermlabError(about_file(error)) from error
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return found


def evaluate_runs(folder: Path, lines: list[str], trust: Trust) -> tuple[list[dict[str, Any]], list[str]]:
    """Each run's scores, and the notes on them."""
    runs = [RunFolder(run.folder).open() for run in runs_at(folder.absolute())]
    with composing(trust.config_dir) as composer:
        overrides = [parsed(composer, line, multirun=False) for line in lines]
        plans = [_with_test_overrides(run.plan, overrides, composer) for run in runs]
    for override in overrides:
        if not any(is_among(override.key_or_group, flatten(plan.config)) for plan in plans) and not composer.is_group(
            override
        ):
            raise SettingError(f"{override.key_or_group} is not a setting of the runs in {folder}.")
    from permlab.training.rescoring import rescore  # only now, so that a mistake is answered at once

    found, notes = [], list[str]()
    for run, plan in zip(runs, plans, strict=True):
        metrics = rescore(run, plan, trust, lambda note, details="": notes.append(note))
        found.append({"folder": str(run.path), "metrics": metrics})
    return found, list(dict.fromkeys(notes))


def _with_test_overrides(plan: Plan, overrides: list[Override], composer: Composer) -> Plan:
    """The run's plan with the overrides for testing. A setting is applied only if the run has it, as in a sweep."""
    texts = {text: escaped(text) for _, text in leaves(plan.config) if isinstance(text, str)}  # they are resolved
    config = OmegaConf.create(renamed(plan.config, texts))
    for part in PARTS:  # restore links such as `pe: ${pe}`, so that an override reaches the model
        if part in plan.config["model"] and plan.config["model"][part] == plan.config.get(part, ...):
            config.model[part] = f"${{{part}}}"
    for override in sorted(overrides, key=composer.is_group, reverse=True):
        name = override.key_or_group
        if override.is_sweep_override():
            raise SettingError(f"{override.input_line} is a sweep: write a list in square brackets, or evaluate twice.")
        if name == "metrics":
            chosen, _ = composer.job_config([str(override.input_line)])
            config.metrics = OmegaConf.to_container(chosen.get("metrics") or OmegaConf.create({}))
        elif composer.is_group(override) or is_among(name, flatten(to_plain(config, False))) or override.is_force_add():
            changes_a_score = is_only_for_testing(name) and name not in ("audit", "probe")
            if not (changes_a_score or name in (*_FOR_SCORING, *plan.for_testing, *declared_for_testing(plan.config))):
                raise SettingError(
                    f"{name} cannot be changed for trained weights. Set task.test_lengths, task.test_path, metrics, "
                    "data.test_rows, data.length_rows or pe.stretch, or else train with it."
                )
            composer.apply(override, config)
    plain = to_plain(config, resolve=True)
    make_paths_absolute(plain["task"])
    check_metric_entries(plain)
    check_devices(plain["trainer"]["devices"])
    check_settings_limits(plain)
    return replace(plan, config=plain)
