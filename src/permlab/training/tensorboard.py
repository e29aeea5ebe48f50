"""What TensorBoard shows of a run, and what other loggers are told."""

import textwrap
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import Logger, MLFlowLogger, TensorBoardLogger, WandbLogger
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2

from permlab.errors import describe
from permlab.nn import Predictor
from permlab.runs.job import Job
from permlab.runs.plan import shown
from permlab.runs.result import Result
from permlab.spec import Batch
from permlab.training.pictures import CARD_HEIGHT, CARD_WIDTH, pictures_of

# TensorBoard sorts by tag, and these two come before and after all others.
_OVERVIEW, _PICTURES = "overview", "view"
# Cards sort by these numbers, and HParams' columns by their text. So curves lead the one, and test scores the other.
_FIRST_CURVE, _FIRST_SCORE = 7, 10
_MOST_COLUMNS = 3  # of settings, that leave a score in view at 1,280 pixels


class Board(TensorBoardLogger):
    """Writes events straight into the run's folder, so that the folder's name is the run's."""

    def __init__(self, job: Job) -> None:
        super().__init__(job.folder.path, name="", version="", default_hp_metric=False, flush_secs=2)
        self.final_step: int | None = None  # once training has ended
        self.rows: list[tuple[dict[str, float], int | None, float]] = []  # all that was logged, and when
        self._job = job
        self._started = time.time()
        self._outcome = ""
        self._curves: dict[str, str] = {}  # the overview's tags, by the names of the scores that they repeat

    def __enter__(self) -> "Board":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.end(error)

    def end(self, error: BaseException | None) -> None:
        """HParams lists a run once it has ended, which one that is only stopped has not."""
        if isinstance(error, Exception):
            self._outcome = "(FAILED)"  # which sorts before the scores
            self.experiment.add_text("FAILED", textwrap.indent(describe(error), "    "))  # as code, and not Markdown
        if self._outcome:
            self._list_run(api_pb2.STATUS_FAILURE if error else api_pb2.STATUS_SUCCESS)
        self.experiment.close()

    def put_first(self, monitor: str) -> None:
        names = dict.fromkeys([monitor, "val/loss", "train/loss"])
        self._curves = {
            name: f"{_OVERVIEW}/{rank} {name.replace('/', ' ')}" for rank, name in enumerate(names, _FIRST_CURVE)
        }

    def _list_run(self, status: Any) -> None:
        """No run describes the experiment, so TensorBoard takes its columns, and its filters' values, from all runs.

        Only settings that vary are given, since it shows five whether they vary or not.
        """
        settings = self._job.plan.settings
        # With many settings, the first column is the only place where a score is in view.
        title = f"{self._outcome} {self._job.folder.path.name}"
        start = plugin_data_pb2.SessionStartInfo(group_name=title, start_time_secs=self._started)
        columns = {"pe": False} | self._job.varying
        if len(columns) > _MOST_COLUMNS:
            columns.pop("seed", None)  # which the title has too
        for name, is_numeric in columns.items():
            value = settings.get(name)
            if not is_numeric:
                start.hparams[name].string_value = "-" if value is None else shown(name, value)
            elif value is not None:
                start.hparams[name].number_value = value
        self._add_hparams(metadata.SESSION_START_INFO_TAG, session_start_info=start)
        end = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=time.time())
        self._add_hparams(metadata.SESSION_END_INFO_TAG, session_end_info=end)

    def _add_hparams(self, tag: str, **info: Any) -> None:
        described = metadata.create_summary_metadata(plugin_data_pb2.HParamsPluginData(**info))
        self.experiment.file_writer.add_summary(Summary(value=[Summary.Value(tag=tag, metadata=described)]))

    def save(self) -> None:
        """Lightning would add an empty hparams.yaml."""

    def finalize(self, status: str) -> None:
        """Lightning would close the file after each stage, and the next would open another."""

    def log_hyperparams(self, *arguments: Any, **keywords: Any) -> None:
        """A second set of columns would displace the first."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None, when: float | None = None) -> None:
        plain = {name: value if type(value) is int else float(value) for name, value in metrics.items()}
        when = when or time.time()
        self.rows.append((plain, step, when))
        scores = {name: value for name, value in plain.items() if name != "epoch"}
        scores |= {tag: plain[name] for name, tag in self._curves.items() if name in plain}
        values = [Summary.Value(tag=name, simple_value=value) for name, value in scores.items()]
        # While fitting, Lightning numbers a step from 0. The curves count the steps that were taken.
        step = (step or 0) + 1 if self.final_step is None else self.final_step
        self.experiment.file_writer.add_summary(Summary(value=values), step, when)

    def show(self, result: Result, trainer: Trainer) -> None:
        """Give every logger the scores that the Trainer's own test did not, and TensorBoard the other findings.

        Each length and each layer has a tag of its own, since TensorBoard would smooth a curve through them.
        """
        related_share = result.symmetry and result.symmetry.related_share
        scores = result.metrics | {"test/ceiling": result.ceiling, "test/related_share": related_share}
        unlogged = {name: score for name, score in scores.items() if name not in trainer.logged_metrics}
        log_scores(trainer.loggers, unlogged, result.training.steps)

        metric = result.leading_metric.name
        score = scores[f"test/{metric}"]
        own = {"test/score": score, f"{_OVERVIEW}/{_FIRST_SCORE + 1} test {metric}": score}
        if longest := max(map(int, result.chance_by_length), default=0):
            own[f"{_OVERVIEW}/{_FIRST_SCORE} test {metric}@{longest}"] = scores[f"test/{metric}@{longest}"]
        for layer, accuracy in enumerate(result.probe.accuracy if result.probe else []):
            own[f"probe/position accuracy in layer {layer}"] = accuracy
        log_scores([self], own, result.training.steps)
        self._outcome = f"no {metric}" if score is None else f"{score:.4f} {metric}"

        for length, why in result.why_no_score.items():
            self.experiment.add_text(f"no score at length {length}", why, result.training.steps)
        if result.symmetry:
            self.experiment.add_text("symmetry", result.symmetry.reading, result.training.steps)

    def show_pictures(self, predictor: Predictor, batch: Batch) -> None:
        for tag, png in pictures_of(predictor, batch).items():
            image = Summary.Image(height=CARD_HEIGHT, width=CARD_WIDTH, encoded_image_string=png)
            value = Summary.Value(tag=f"{_PICTURES}/{tag}", image=image)
            self.experiment.file_writer.add_summary(Summary(value=[value]), self.final_step)


def log_scores(loggers: Sequence[Logger], scores: Mapping[str, Any], step: int) -> None:
    """MLflow takes no @ in a name."""
    for logger in loggers:
        sign = "_at_" if isinstance(logger, MLFlowLogger) else "@"
        logger.log_metrics({name.replace("@", sign): each for name, each in scores.items() if each is not None}, step)


@contextmanager
def logger_session(loggers: Sequence[Logger], settings: dict[str, Any]) -> Iterator[None]:
    """Log the hyperparameters, and finalise the loggers on exit."""
    has_failed = True
    try:
        for logger in loggers:
            logger.log_hyperparams(settings)
        yield
        has_failed = False
    finally:
        for logger in loggers:
            logger.finalize("failed" if has_failed else "success")
            if isinstance(logger, WandbLogger):  # or the next run in this process would join this one
                logger.experiment.finish(exit_code=int(has_failed))
