"""Logging a run to TensorBoard, with pictures of its attention and its PE, and to the user's other loggers."""

import io
import textwrap
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import Logger, MLFlowLogger, TensorBoardLogger, WandbLogger
from matplotlib.figure import Figure
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from torch import Tensor

from permlab.errors import describe
from permlab.nn import GridPositions, Predictor
from permlab.report.drawing import CARD_HEIGHT, CARD_WIDTH
from permlab.runs.job import Job
from permlab.runs.plan import shown
from permlab.runs.result import Result
from permlab.spec import Batch
from permlab.training.tracing import trace

# TensorBoard sorts by tag, so "overview" comes first and "view" last. Within the overview, cards sort by number and
# HParams' columns by text. So the curves, from 7 to 9, lead the cards, and the test scores, 10 and 11, the columns.
_FIRST_CURVE_NUMBER = 7
_MAX_HPARAM_COLUMNS = 3  # with more, no score is in view on a screen of 1,280 pixels

_DPI = 100
_FONT_SIZE = 9
_MAX_POSITIONS_SHOWN = 64
_MAX_HEADS_SHOWN = 4
_MAX_LAYERS_SHOWN = 12
_MAX_LENGTH_TRACED = 512  # a longer row's attention weights could need more memory than training did
_QUERY_AND_KEY_AXES = "down: query 0 to {}; across: key"


class Board(TensorBoardLogger):
    """The TensorBoard logger of a run. It writes into the run's folder, so TensorBoard shows that folder's name.

    Use it as a context manager: on exit, the run is listed in the HParams tab with its score or as failed.

    Attributes:
        final_step: Once training has ended, the step at which everything else is logged.
        records: The metrics, step and wall time of each call of `log_metrics`, for logging them again on resuming.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job.folder.path, name="", version="", default_hp_metric=False, flush_secs=2)
        self.final_step: int | None = None
        self.records: list[tuple[dict[str, float], int | None, float]] = []
        self._job = job
        self._start_time = time.time()
        self._outcome = ""  # the score, or that the run failed
        self._overview_tags: dict[str, str] = {}  # by the names of the scores that the overview repeats

    def __enter__(self) -> "Board":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.end(error)

    def end(self, error: BaseException | None) -> None:
        """Close the event file. A run that has finished or failed is listed in HParams, and a stopped one is not."""
        if isinstance(error, Exception):
            self._outcome = "(FAILED)"  # the bracket sorts it before the scores
            self.experiment.add_text("FAILED", textwrap.indent(describe(error), "    "))  # indented, so not Markdown
        if self._outcome:
            self._write_hparams(api_pb2.STATUS_FAILURE if error else api_pb2.STATUS_SUCCESS)
        self.experiment.close()

    def choose_overview_curves(self, monitor: str) -> None:
        """Repeat the monitored score and both losses in the overview."""
        names = dict.fromkeys([monitor, "val/loss", "train/loss"])
        for number, name in enumerate(names, _FIRST_CURVE_NUMBER):
            self._overview_tags[name] = f"overview/{number} {name.replace('/', ' ')}"

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None, wall_time: float | None = None) -> None:
        numbers = {name: value if type(value) is int else float(value) for name, value in metrics.items()}
        wall_time = wall_time or time.time()
        self.records.append((numbers, step, wall_time))
        scalars = {name: value for name, value in numbers.items() if name != "epoch"}
        scalars |= {tag: numbers[name] for name, tag in self._overview_tags.items() if name in numbers}
        # While fitting, Lightning numbers steps from 0. The curves show how many steps were taken.
        steps_taken = (step or 0) + 1 if self.final_step is None else self.final_step
        self._write(
            [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()], steps_taken, wall_time
        )

    def show(self, result: Result, trainer: Trainer) -> None:
        """Give every logger the scores that `trainer.test` did not log, and TensorBoard the run's other findings.

        Each length and each layer has a tag of its own, since TensorBoard would smooth a curve through them.
        """
        step = result.training.steps
        symmetry = result.symmetry
        scores = result.metrics | {
            "test/ceiling": result.ceiling,
            "test/related_share": symmetry and symmetry.related_share,
        }
        unlogged = {name: score for name, score in scores.items() if name not in trainer.logged_metrics}
        log_scores(trainer.loggers, unlogged, step)

        metric = result.leading_metric.name
        score = scores[f"test/{metric}"]
        self._outcome = f"no {metric}" if score is None else f"{score:.4f} {metric}"
        scalars = {"test/score": score, f"overview/11 test {metric}": score}
        if result.chance_by_length:
            at_longest = f"{metric}@{max(result.chance_by_length, key=int)}"
            scalars[f"overview/10 test {at_longest}"] = scores[f"test/{at_longest}"]
        if result.probe:
            for layer, accuracy in enumerate(result.probe.accuracy):
                scalars[f"probe/position accuracy in layer {layer}"] = accuracy
        log_scores([self], scalars, step)

        for length, reason in result.why_no_score.items():
            self.experiment.add_text(f"no score at length {length}", reason, step)
        if symmetry:
            self.experiment.add_text("symmetry", symmetry.reading, step)

    def show_pictures(self, predictor: Predictor, batch: Batch) -> None:
        for tag, png in pictures_of(predictor, batch).items():
            image = Summary.Image(height=CARD_HEIGHT, width=CARD_WIDTH, encoded_image_string=png)
            self._write([Summary.Value(tag=f"view/{tag}", image=image)], self.final_step)

    def _write_hparams(self, status: Any) -> None:
        """Write the start and the end of an HParams session.

        No experiment summary is written, so TensorBoard takes its columns and its filters' values from all runs. Only
        the PE and the settings that vary are given, since it shows the first five whether or not they vary.
        """
        job = self._job
        # The score leads the name, since with many settings no other column with a score is in view.
        title = f"{self._outcome} {job.folder.path.name}"
        start = plugin_data_pb2.SessionStartInfo(group_name=title, start_time_secs=self._start_time)
        columns = {"pe": False} | job.varying
        if len(columns) > _MAX_HPARAM_COLUMNS:
            columns.pop("seed", None)  # the name has it too
        for name, is_numeric in columns.items():
            value = job.plan.settings.get(name)
            if not is_numeric:
                start.hparams[name].string_value = "-" if value is None else shown(name, value)
            elif value is not None:
                start.hparams[name].number_value = value
        end = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=time.time())
        messages = {
            metadata.SESSION_START_INFO_TAG: plugin_data_pb2.HParamsPluginData(session_start_info=start),
            metadata.SESSION_END_INFO_TAG: plugin_data_pb2.HParamsPluginData(session_end_info=end),
        }
        for tag, message in messages.items():
            self._write([Summary.Value(tag=tag, metadata=metadata.create_summary_metadata(message))])

    def _write(self, values: list[Any], step: int | None = None, wall_time: float | None = None) -> None:
        self.experiment.file_writer.add_summary(Summary(value=values), step, wall_time)

    def save(self) -> None:
        """Do nothing. Lightning would write an empty hparams.yaml."""

    def finalize(self, status: str) -> None:
        """Do nothing. Lightning would close the event file after each stage, and open another for the next."""

    def log_hyperparams(self, *arguments: Any, **keywords: Any) -> None:
        """Do nothing. A learner's own hyperparameters would displace the run's columns in HParams."""


# Pictures


def pictures_of(predictor: Predictor, batch: Batch) -> dict[str, bytes]:
    """Return PNG images by their tags: each layer's attention on the batch's first row, and what the PE adds."""
    row = batch.select(slice(1))
    has_grid = any(isinstance(module, GridPositions) for module in predictor.modules())
    if predictor.takes_valid and not has_grid:  # other models may take only one length
        row = row.cut(_MAX_LENGTH_TRACED)
    pictures = {}
    with torch.no_grad():
        traced = trace(predictor, row.inputs, row.valid)
        added_to_inputs = traced.added()
        added_to_scores = traced.calls[0].effect_of_pe(_MAX_POSITIONS_SHOWN) if traced.calls else None
    if added_to_inputs is not None:
        axes = "down: position 0 to {}; across: column"
        pictures["pe/added_to_inputs"] = heat_maps(added_to_inputs[None], "What the PE adds to inputs", axes)
    if added_to_scores is not None:
        pictures["pe/effect_on_scores"] = heat_maps(added_to_scores, "What the PE adds to scores", _QUERY_AND_KEY_AXES)
    for layer, call in enumerate(traced.calls[:_MAX_LAYERS_SHOWN], 1):
        pictures[f"attention/layer_{layer}"] = heat_maps(
            call.weights, "Attention for one test row", _QUERY_AND_KEY_AXES
        )
    return pictures


def heat_maps(heads: Tensor, title: str, axes_legend: str) -> bytes:
    """Draw the top left corners of the first matrices in `heads` (H, rows, columns), side by side on one scale.

    The `{}` in `axes_legend` is filled with the last row that is shown.
    """
    corners = heads[:_MAX_HEADS_SHOWN, :_MAX_POSITIONS_SHOWN, :_MAX_POSITIONS_SHOWN]
    matrices = corners.float().cpu().nan_to_num(posinf=0, neginf=0).numpy()
    count, height, width = matrices.shape
    largest = np.abs(matrices).max() or 1.0
    gap = np.full((height, 1 + width // 12), np.nan)  # shows the black background
    panels = [panel for matrix in matrices for panel in (gap, matrix)]
    mosaic = np.hstack(panels[1:])

    figure = Figure((CARD_WIDTH / _DPI, CARD_HEIGHT / _DPI), dpi=_DPI)
    axes = figure.add_axes((0.01, 0.24, 0.98, 0.5), xticks=[], yticks=[], facecolor="black")
    axes.imshow(mosaic, "RdBu", vmin=-largest, vmax=largest, aspect="auto", interpolation="nearest")
    figure.text(0.01, 0.9, title, size=_FONT_SIZE, weight="bold")
    if count > 1:
        for head in range(count):
            figure.text((head + 0.5) / count, 0.77, f"head {head + 1}", size=_FONT_SIZE, ha="center")
    legend = f"{axes_legend.format(height - 1)}\nwhite: 0; dark blue: {largest:.2g}"
    if matrices.min() < 0:
        legend += f"; dark red: {-largest:.2g}"
    figure.text(0.01, 0.03, legend, size=_FONT_SIZE)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=_DPI, pil_kwargs={"compress_level": 1})
    return png.getvalue()


# Any logger


def log_scores(loggers: Sequence[Logger], scores: Mapping[str, Any], step: int) -> None:
    """Give each logger the scores that are not None."""
    for logger in loggers:
        at_sign = "_at_" if isinstance(logger, MLFlowLogger) else "@"  # MLflow allows no @ in a name
        defined = {name.replace("@", at_sign): score for name, score in scores.items() if score is not None}
        logger.log_metrics(defined, step)


@contextmanager
def logger_session(loggers: Sequence[Logger], settings: dict[str, Any]) -> Iterator[None]:
    """Log the settings as hyperparameters, and finalise the loggers on exit."""
    status = "failed"
    try:
        for logger in loggers:
            logger.log_hyperparams(settings)
        yield
        status = "success"
    finally:
        for logger in loggers:
            logger.finalize(status)
            if isinstance(logger, WandbLogger):  # otherwise the next run in this process would continue this one
                logger.experiment.finish(exit_code=int(status == "failed"))
