"""`permlab.load`."""

import os
import warnings
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from permlab.errors import PermlabError
from permlab.job.model_building import build_predictor
from permlab.nn import Predictor
from permlab.runs.fingerprint import Fingerprinter, is_installed
from permlab.runs.folder import RunFolder
from permlab.runs.live_code import MAIN
from permlab.runs.plan import Plan, leaves
from permlab.runs.plugins import PluginImportError, importing_from
from permlab.runs.result import Result, read_result
from permlab.seeds import keeping_random_state
from permlab.spec import Spec


def finished_result(folder: RunFolder) -> Result:
    if folder.path.is_file():
        raise PermlabError(f"{folder.path} is a file: name the run's folder.")
    try:
        result = read_result(folder.result)
    except FileNotFoundError:
        inner = sorted(folder.path.glob("*/result.json"))
        remedy = f"Name one of its runs, such as {inner[0].parent}." if inner else "Name the folder of a finished run."
        raise PermlabError(f"{folder.path} has no result.json. {remedy}") from None
    if result.error is not None:
        raise PermlabError(f"The run in {folder.path} failed, so it has no trained model: {result.error}")
    if "model" not in result.plan.config:
        raise PermlabError(f"{folder.result} does not say how to build the model: train the run again.")
    return result


def caution_about(folder: Path, file: Path) -> str:
    """A sentence, if the run in `folder` was trained on a file with these contents."""
    plan = finished_result(RunFolder(folder)).plan
    paths = [path for _, path in leaves({"path": plan.config.get("task", {}).get("path")})]
    if set(map(plan.fingerprint.data.get, paths)).isdisjoint(Fingerprinter([])({"path": str(file)}).data.values()):
        return ""
    return f"The run was trained on {file.name}, so these scores flatter it. For fair ones, give it a file of new rows."


def stored_weights(run: RunFolder) -> tuple[Spec, dict[str, Tensor]]:
    """The weights are named as in a Predictor. A loss's own are left out."""
    try:
        checkpoint = torch.load(run.checkpoint, map_location="cpu", weights_only=True)
        state, spec = checkpoint["state_dict"], Spec(**checkpoint["spec"])
    except Exception as error:
        raise PermlabError(f"{run.checkpoint} is missing or damaged: train the run again.") from error
    return spec, {
        name.removeprefix("predictor."): each for name, each in state.items() if name.startswith("predictor.")
    }


def load(folder: str | os.PathLike[str], *, config_dir: str | os.PathLike[str] | None = None) -> Predictor:
    """The trained model of a run, on the CPU and in evaluation mode, rebuilt from the run's own config.

    A plug-in's code is imported from where it was in training, or from `config_dir` if it has moved.
    """
    run = RunFolder(Path(folder).expanduser())
    plan = finished_result(run).plan
    moved_to = [str(Path(config_dir).expanduser().resolve())] if config_dir else []
    return trained_model(run, replace(plan, code_paths=[*moved_to, *plan.code_paths]))


def trained_model(run: RunFolder, plan: Plan) -> Predictor:
    """The model that `plan` describes, with the weights of `run`."""
    (spec, weights), paths, trained_with = stored_weights(run), plan.code_paths, plan.fingerprint.plugins
    try:
        with keeping_random_state(), importing_from(paths):
            predictor = build_predictor(plan.config, spec)
    except PluginImportError as error:
        if in_script := [name for name in trained_with if name.startswith(f"{MAIN}.")]:
            raise PermlabError(
                f"The run's {', '.join(in_script)} came from a script or a notebook: load it where that is defined."
            ) from error
        if gone := [file for file in trained_with if not Path(file).exists()]:
            raise PermlabError(
                f"The run's plug-in code is gone: it was at {', '.join(gone)}. Put it back, or name its new folder "
                "with config_dir= or --config-dir."
            ) from error
        raise
    targets = {"_target_": [value for name, value in leaves(plan.config["model"]) if name.endswith("_target_")]}
    for file, now in Fingerprinter(paths)(targets).plugins.items():
        if now not in trained_with.values() and not is_installed(Path(file)):
            warnings.warn(f"{file} has changed since the run in {run.path} was trained.", stacklevel=2)
    if plan.config.get("trainer", {}).get("precision") == "64-true":
        predictor.double()
    try:
        predictor.load_state_dict(weights)
    except RuntimeError as error:
        raise PermlabError(
            f"The weights in {run.checkpoint} do not fit the model's code: restore that code. {error}"
        ) from error
    return predictor.eval()
