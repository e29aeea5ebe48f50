"""The work of one run: build, fit, test, audit."""

import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from importlib.metadata import version
from typing import Any

import numpy as np
import torch

from permlab.data import DataSettings, Splits
from permlab.errors import PermlabError, SettingError, TooLongError, describe
from permlab.job.building import build, build_predictor
from permlab.job.dry_run import check_before_training
from permlab.job.symmetry_check import check_symmetry
from permlab.nn import Predictor
from permlab.runs.atomic import replacing, write_json
from permlab.runs.folder import RunFolder
from permlab.runs.plan import Plan
from permlab.seeds import derive_seed
from permlab.symmetry.snapshot import seed_all
from permlab.training.board import Board
from permlab.training.datamodule import TaskData
from permlab.training.fitting import Fitting
from permlab.training.learner import Learner
from permlab.training.pictures import pictures_of
from permlab.training.probe import position_probe
from permlab.training.reordering import shuffled
from permlab.training.scoring import chance_level, metrics_of, row_scores
from permlab.training.settings import TrainingSettings

Say = Callable[[str], None]


def conduct(plan: Plan, folder: RunFolder, say: Say, on_progress: Callable[[float], None]) -> dict[str, Any]:
    """Do the run, and return what result.json is to say of it."""
    config = plan.config
    settings = TrainingSettings(**config["trainer"], **config["optimizer"])
    torch.set_num_threads(settings.threads)
    splits = _splits(config, folder, say)
    predictor = build_predictor(config, splits.spec)
    check_before_training(predictor, splits, config)
    counts, batch_size = splits.row_counts(), config["data"]["batch_size"]
    interval = settings.steps_between_validations(
        counts["train_rows"] // batch_size, counts["validation_rows"] // batch_size
    )
    board = Board(folder.path, plan)
    with closing(board.experiment):
        fitting = Fitting(
            Learner(predictor, settings), TaskData(splits, interval), board, folder.checkpoint, on_progress
        )
        training = _fit(fitting, config["seed"])
        seed_all(derive_seed(config["seed"], "testing"))
        findings = _test(fitting, splits, folder, say) | {
            "data": counts | splits.details,
            "probe": _probe(predictor, splits, say) if config["probe"] else None,
            "training": training,
            "history": fitting.learner.history,
            "versions": {name: version(name) for name in ("permlab", "torch", "lightning")},
        }
        board.show_findings(findings)
        with _as_a_note("The pictures for TensorBoard were left out.", say):
            for tag, picture in pictures_of(predictor, splits.test[-1]).items():
                board.experiment.add_image(tag, picture, training["steps"])
    return findings


@contextmanager
def _as_a_note(note: str, say: Say, kinds: tuple[type[Exception], ...] = (Exception,)) -> Iterator[None]:
    """An extra that fails should not cost the scores. Lack of memory or disk still fails the run, for a retry."""
    try:
        yield
    except kinds as error:
        if isinstance(error, OSError | MemoryError) or "memory" in str(error).lower():
            raise
        traceback.print_exc()
        say(f"{note} {describe(error)}")


def _probe(predictor: Predictor, splits: Splits, say: Say) -> dict[str, Any] | None:
    with _as_a_note("The position probe was left out.", say):
        return position_probe(predictor, splits.test)
    return None


def _splits(config: dict[str, Any], folder: RunFolder, say: Say) -> Splits:
    task = build(config["task"], "task", config["data"]["seed"], {})
    if not hasattr(task, "splits"):
        raise SettingError(f"task: {config['task']['_target_']} has no `splits`; subclass permlab.data.SyntheticTask.")
    splits: Splits = task.splits(
        DataSettings(**config["data"], steps=config["trainer"]["max_steps"], order_seed=config["seed"])
    )
    for note in splits.notes:
        say(note)
    if splits.encoding:
        write_json(folder.encoding, splits.encoding)
    return splits


def _fit(fitting: Fitting, seed: int) -> dict[str, Any]:
    learner = fitting.learner
    seed_all(derive_seed(seed, "training"))
    torch.cuda.manual_seed_all(derive_seed(seed, "training"))  # also where CUDA is yet to start
    start = time.perf_counter()
    continued_from = fitting.fit()
    steps = int(learner.history[-1]["step"]) if learner.history else 0
    if steps < learner.settings.max_steps and not learner.stopped_early:
        raise SettingError(
            f"task: its batches ran out after {steps} steps. Make `train` yield `settings.steps` of them."
        )
    kept = learner.plateau.best_step or steps
    validation = next(row for row in learner.history if row["step"] == kept)
    return {
        "steps": steps,
        "kept_step": kept,
        "converged": learner.stopped_early if learner.settings.patience else None,
        "validation": {name: value for name, value in validation.items() if name.startswith("val/")},
        "continued_from": continued_from,
        "seconds": round(time.perf_counter() - start, 2),
        "device": fitting.trainer.strategy.root_device.type,
        "parameters": sum(weight.numel() for weight in learner.parameters()),
    }


def _test(fitting: Fitting, splits: Splits, folder: RunFolder, say: Say) -> dict[str, Any]:
    spec = splits.spec
    outputs, target = fitting.test()
    mixed, _ = fitting.test([shuffled(batch, index) for index, batch in enumerate(splits.test)])
    if not (outputs.isfinite().all() and mixed.isfinite().all()):
        raise PermlabError("Some outputs on the test rows are NaN or infinite: check the model and the data.")
    metrics: dict[str, float | None] = {
        f"test/{name}": value for name, value in metrics_of(outputs, target, spec).items()
    }
    main, score = next(iter(metrics_of(mixed, target, spec).items()))
    metrics[f"test/{main}_shuffled"] = score
    for length, batches in splits.lengths.items():
        metrics[f"test/{main}@{length}"] = None
        # These are what a table or a layer of a fixed size raises.
        with _as_a_note(
            f"Length {length} is not applicable to some runs.", say, (TooLongError, IndexError, RuntimeError)
        ):
            further = fitting.test(batches)
            if further[0].isfinite().all():
                metrics[f"test/{main}@{length}"] = metrics_of(*further, spec)[main]
            else:
                say(f"At length {length} some runs' outputs are NaN or infinite, so they have no score there.")
    groups = torch.arange(len(target)) if splits.test_groups is None else splits.test_groups
    with replacing(folder.test_rows) as file:
        scores = {"score": row_scores(outputs, target, spec), "shuffled": row_scores(mixed, target, spec)}
        np.savez_compressed(file, group=groups, score=scores["score"], shuffled=scores["shuffled"])
    symmetry, ceiling = check_symmetry(fitting.learner.cpu().predictor, splits.test, outputs)
    return {"metrics": metrics, "symmetry": symmetry, "ceiling": ceiling, "chance": chance_level(target, spec)}
