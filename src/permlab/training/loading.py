"""`permlab.load`."""

import io
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from permlab.errors import PermlabError
from permlab.nn import Predictor
from permlab.runs.fingerprint import MAIN, Fingerprinter
from permlab.runs.folder import RunFolder, StoredRun
from permlab.runs.integrity import DamagedRunError
from permlab.runs.plan import is_installed
from permlab.runs.plugins import PluginImportError, config_folder
from permlab.seeds import keeping_random_state
from permlab.settings import user_path
from permlab.spec import Spec
from permlab.training.model_builder import build_predictor
from permlab.training.trust import Trust, targets_in


def load(
    folder: str | os.PathLike[str], *, config_dir: str | os.PathLike[str] | None = None, trust: bool = False
) -> Predictor:
    """Rebuild the trained model of a run from the run's own config.

    Args:
        folder: The run's folder.
        config_dir: The folder that holds the model's plug-ins now. Giving it also means `trust=True`.
        trust: Allow the config to import code that is not permlab's, from where it was in training.

    Returns:
        The model, on the CPU and in evaluation mode.

    Raises:
        PermlabError: If the run is damaged, or its model needs code that you have not allowed.

    Example:
        >>> results = permlab.train("task=direction", "pe=rope")
        >>> model = permlab.load(results.folders[0])
        >>> logits = model(torch.tensor([[1, 4, 4, 9, 17]]))
    """
    run = RunFolder(user_path(folder)).open()
    return trained_model(run, Trust(config_folder(config_dir), trust))


def stored_weights(run: StoredRun) -> tuple[Spec, dict[str, Tensor]]:
    """The weights are named as in a Predictor. A loss's own are left out."""
    contents = run.contents(run.folder.checkpoint)
    try:
        checkpoint = torch.load(io.BytesIO(contents), map_location="cpu", weights_only=True)
        state = checkpoint["state_dict"]
        spec = Spec(**checkpoint["spec"])
    except Exception as error:
        raise DamagedRunError(run.folder.checkpoint, "is damaged, or holds more than plain data") from error
    return spec, {
        name.removeprefix("predictor."): each for name, each in state.items() if name.startswith("predictor.")
    }


def trained_model(run: StoredRun, trust: Trust, config: dict[str, Any] | None = None) -> Predictor:
    """The run's model with its weights. A `config` may replace the run's own, to change settings for testing."""
    trust.check(run.path, targets_in(run.plan.config, "model"))
    config = config or run.plan.config
    spec, weights = stored_weights(run)
    trained_with = run.plan.fingerprint.plugins
    try:
        with keeping_random_state(), trust.importing(run) as folders:
            predictor = build_predictor(config, spec)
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
    for file, now in Fingerprinter(folders).plugins(targets_in(config, "model")).items():
        has_changed = now not in trained_with.values() and Path(file).is_file() and not is_installed(Path(file))
        if has_changed and not (trust.config_dir and trust.trust_flag):
            raise PermlabError(
                f"{file} has changed since the run in {run.path} was trained, and the run has no copy of it. Restore "
                "it. To use the changed code all the same, give both --config-dir and --trust."
            )
    if config.get("trainer", {}).get("precision") == "64-true":
        predictor.double()
    try:
        predictor.load_state_dict(weights)
    except RuntimeError as error:
        raise PermlabError(
            f"The weights in {run.folder.checkpoint} do not fit the model's code: restore that code. {error}"
        ) from error
    return predictor.eval()
