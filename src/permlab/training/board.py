"""What TensorBoard shows of a run."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import TensorBoardLogger
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from torch.utils.tensorboard.summary import hparams, image

from permlab.nn import Predictor
from permlab.objective import Objective
from permlab.runs.plan import Plan, shown
from permlab.runs.result import Probe
from permlab.spec import Batch
from permlab.training.pictures import pictures_of

# HPARAMS takes its columns from one run, sorts them and ticks the first five. So all runs name the same ones,
# and those after the five begin with "with".
_CHOICES = ("task", "pe", "mask", "pool", "seed")
_FURTHER = ("model", "positions", "model.layers", "model.width", "optimizer.lr", "trainer.max_steps")
_PICTURES = "view"  # TensorBoard sorts by tag, and this puts them after the curves


def _metrics_of(objective: Objective, lengths: Sequence[int]) -> list[str]:
    """Only those that such a run has: Parallel Coordinates leaves out a run that lacks one.

    The last repeats the first under a name that all tasks share, for a sweep that mixes kinds of task.
    """
    names = [objective.metric, *(f"{objective.metric}@{length}" for length in lengths)]
    names += ["ceiling"] if objective.has_ceiling else []
    names += [*objective.further, "score"]
    return [f"test/{name}" for name in dict.fromkeys(names)]


class Board(TensorBoardLogger):
    """Writes events straight into the run's folder, so that the folder's name is the run's."""

    def __init__(self, folder: Path, plan: Plan, objective: Objective, lengths: Sequence[int]) -> None:
        super().__init__(folder, name="", version="", default_hp_metric=False, flush_secs=2)
        values = plan.settings
        columns = {name: values[name] if name == "seed" else values[name] or "-" for name in _CHOICES}
        columns |= {f"with {name}": shown(name, values.get(name)) for name in _FURTHER}
        columns["with overrides"] = " ".join(f"{name}={shown(name, value)}" for name, value in plan.changed.items())
        experiment, session_start, _ = hparams(columns, dict.fromkeys(_metrics_of(objective, lengths), 0.0))
        self.experiment.file_writer.add_summary(experiment)
        self._start = metadata.parse_session_start_info_plugin_data(session_start.value[0].metadata.plugin_data.content)
        self._start.group_name, self._start.start_time_secs = folder.name, time.time()
        self.is_fitting = True
        self.rows: list[tuple[dict[str, float], int | None]] = []  # all that was logged, for a run that continues

    def __enter__(self) -> "Board":
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        """HPARAMS lists a run once it has ended, which one that is only stopped has not."""
        if kind is None or issubclass(kind, Exception):
            status = api_pb2.STATUS_FAILURE if kind else api_pb2.STATUS_SUCCESS
            end = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=time.time())
            self._add_session(metadata.SESSION_START_INFO_TAG, session_start_info=self._start)
            self._add_session(metadata.SESSION_END_INFO_TAG, session_end_info=end)
        self.experiment.close()

    def _add_session(self, tag: str, **info: Any) -> None:
        described = metadata.create_summary_metadata(plugin_data_pb2.HParamsPluginData(**info))
        self.experiment.file_writer.add_summary(Summary(value=[Summary.Value(tag=tag, metadata=described)]))

    def save(self) -> None:
        """Lightning would add an empty hparams.yaml."""

    def finalize(self, status: str) -> None:
        """Lightning would close the file after each stage, and the next would open another."""

    def log_hyperparams(self, *arguments: Any, **keywords: Any) -> None:
        """A second set of columns would displace the first."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        plain = {name: value if type(value) is int else float(value) for name, value in metrics.items()}
        self.rows.append((plain, step))
        # While fitting, Lightning numbers a step from 0. The curves count the steps that were taken.
        scores = {name: value for name, value in plain.items() if name != "epoch"}
        super().log_metrics(scores, (step or 0) + self.is_fitting)

    def show(self, score: float, reading: str, probe: Probe | None, step: int) -> None:
        self.log_metrics({"test/score": score}, step)
        # On a laptop's screen the settings fill the table, and its first column is the only place left for a score.
        self._start.group_name = f"{score:.4f} {self._start.group_name}"
        self.experiment.add_text("symmetry", reading, step)
        for layer, accuracy in enumerate(probe.accuracy if probe else []):
            self.log_metrics({"probe/position_accuracy_by_layer": accuracy}, layer)

    def show_pictures(self, predictor: Predictor, batch: Batch, step: int) -> None:
        for tag, picture in pictures_of(predictor, batch).items():
            summary = image(f"{_PICTURES}/{tag}", picture.image, dataformats="CHW")
            summary.value[0].metadata.summary_description = picture.key
            summary.value[0].metadata.plugin_data.plugin_name = "images"
            self.experiment.file_writer.add_summary(summary, step)
