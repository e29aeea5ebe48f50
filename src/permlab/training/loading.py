"""Rebuilding a finished run's trained model. This module must not import Lightning, which is slow to import."""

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
from permlab.runs.result import Result
from permlab.seeds import keeping_random_state
from permlab.settings import user_path
from permlab.spec import Spec
from permlab.training.model_builder import build_predictor
from permlab.training.trust import Trust, targets_in

_RANDOM_ROWS = 8
_MODEL_PREFIX = "predictor."  # of the model's weights in a Learner's state dict


def load(
    folder: str | os.PathLike[str], *, config_dir: str | os.PathLike[str] | None = None, trust: bool = False
) -> Predictor:
    """Load the trained model of a run, built from the run's own config.

    Args:
        folder: A run's folder, or a sweep's. Of a sweep, the run that is best on validation is loaded.
        config_dir: The folder that now holds the model's plug-ins. Giving it implies `trust=True`.
        trust: Allow the config to import code that is not permlab's, from where it was during training.

    Returns:
        The model, on the CPU and in evaluation mode.

    Raises:
        PermlabError: If the run is damaged, or its model needs code that you have not allowed.

    Example:
        >>> results = permlab.train("task=direction", "pe=rope")
        >>> model = permlab.load(results.folders[0])
        >>> logits = model(torch.tensor([[1, 4, 4, 9, 17]]))
    """
    path = user_path(folder)
    if not RunFolder(path).result.exists():
        from permlab.report.best_run import chosen_run  # imports pandas, which one run does not need

        path = chosen_run(path)
    return trained_model(RunFolder(path).open(), Trust(config_folder(config_dir), trust))


def trained_model(run: StoredRun, trust: Trust, config: dict[str, Any] | None = None) -> Predictor:
    """Return the run's model with its weights. `config` replaces the run's own, to change settings for testing."""
    trust.check(run.path, targets_in(run.plan.config, "model"))
    config = config or run.plan.config
    spec, weights = stored_weights(run)
    trained_with = run.plan.fingerprint.plugins  # the digest of each plug-in file
    try:
        with keeping_random_state(), trust.importing(run) as folders:
            predictor = build_predictor(config, spec)
    except PluginImportError as error:
        from_script = [name for name in trained_with if name.startswith(f"{MAIN}.")]
        if from_script:
            raise PermlabError(
                f"The run's {', '.join(from_script)} came from a script or a notebook: load it where that is defined."
            ) from error
        missing = [file for file in trained_with if not Path(file).exists()]
        if missing:
            raise PermlabError(
                f"The run's plug-in code is gone: it was at {', '.join(missing)}. Put it back, or name its new folder "
                "with config_dir= or --config-dir."
            ) from error
        raise

    allows_changed_code = trust.config_dir and trust.trust_flag
    for file, digest in Fingerprinter(folders).plugins(targets_in(config, "model")).items():
        path = Path(file)
        has_changed = digest not in trained_with.values() and path.is_file() and not is_installed(path)
        if has_changed and not allows_changed_code:
            raise PermlabError(
                f"{file} has changed since the run in {run.path} was trained, and the run has no copy of it. Restore "
                "the file, or give both --config-dir and --trust to use the changed code."
            )
    try:
        predictor.load_state_dict(weights)
    except RuntimeError as error:
        raise PermlabError(
            f"The weights in {run.folder.checkpoint} do not fit the model's code: restore that code. {error}"
        ) from error
    return predictor.eval()


def stored_weights(run: StoredRun) -> tuple[Spec, dict[str, Tensor]]:
    """Return the run's spec and its Predictor's state dict, without any weights of the learner or the loss."""
    file = run.folder.checkpoint
    contents = run.contents(file)
    try:
        checkpoint = torch.load(io.BytesIO(contents), map_location="cpu", weights_only=True)
        state = checkpoint["state_dict"]
        spec = Spec(**checkpoint["spec"])
    except Exception as error:
        raise DamagedRunError(file, "is damaged, or holds more than plain data") from error
    weights = {name.removeprefix(_MODEL_PREFIX): state[name] for name in state if name.startswith(_MODEL_PREFIX)}
    return spec, weights


def random_inputs(spec: Spec, result: Result, length: int) -> Tensor:
    """Return a few random rows (rows, length, ...) with the ids and the scale of the task, and no coordinates."""
    parts = []
    generator = torch.Generator().manual_seed(0)
    if spec.sizes:
        sizes = torch.tensor(spec.fields or spec.vocab_size)
        parts.append((torch.rand(_RANDOM_ROWS, length, *sizes.shape, generator=generator) * sizes).long())
    if spec.features:
        noise = torch.randn(_RANDOM_ROWS, length, spec.features, generator=generator, dtype=torch.float64)
        parts.append(noise * noise.new_tensor(spec.input_scale) + noise.new_tensor(spec.input_mean))
    inputs = torch.cat(parts, -1)
    return inputs.reshape(_RANDOM_ROWS, length, *result.data.get("element_shape", inputs.shape[2:]))
