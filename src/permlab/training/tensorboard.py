"""What TensorBoard shows of a run, and what other loggers are told."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import Logger, MLFlowLogger, TensorBoardLogger, WandbLogger
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2

from permlab.nn import Predictor
from permlab.runs.job import Job
from permlab.runs.plan import shown
from permlab.runs.result import Result
from permlab.spec import Batch
from permlab.training.pictures import pictures_of

# HPARAMS takes its columns from one run. It shows five at first: those marked `differs`, and then by the alphabet.
_USUAL_COLUMNS = ("task", "pe", "mask", "pool", "seed")
_FURTHER_COLUMNS = ("model", "model.layers", "model.width", "optimizer.lr", "trainer.max_steps")
_NUMERIC_COLUMNS = _FURTHER_COLUMNS[1:]
# The other tabs sort by tag, and these two come before and after all others.
_FIRST, _LAST = "overview", "view"


class Board(TensorBoardLogger):
    """Writes events straight into the run's folder, so that the folder's name is the run's."""

    def __init__(self, job: Job) -> None:
        super().__init__(job.folder.path, name="", version="", default_hp_metric=False, flush_secs=2)
        self.final_step: int | None = None  # once training has ended
        self.rows: list[tuple[dict[str, float], int | None, float]] = []  # all that was logged, and when
        self._job, self._started = job, time.time()
        self._title = job.folder.path.name
        self._shown_first: dict[str, str] = {}
        self._scores = ["test/score"]

    def __enter__(self) -> "Board":
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        """HPARAMS lists a run once it has ended, which one that is only stopped has not."""
        if (kind is None or issubclass(kind, Exception)) and not self._job.plan.is_debug:
            self._list_run(has_failed=kind is not None)
        self.experiment.close()

    def put_first(self, monitor: str) -> None:
        names = dict.fromkeys(["train/loss", "val/loss", monitor])
        self._shown_first = {name: f"{_FIRST}/{place} {name.replace('/', ' ')}" for place, name in enumerate(names, 1)}

    def _list_run(self, has_failed: bool) -> None:
        varying, settings = self._job.varying, self._job.plan.settings
        title = f"FAILED {self._title}" if has_failed else self._title
        start = plugin_data_pb2.SessionStartInfo(group_name=title, start_time_secs=self._started)
        experiment = api_pb2.Experiment()
        columns = dict.fromkeys([*_USUAL_COLUMNS, *_FURTHER_COLUMNS, *varying])
        # A later sweep in this folder may choose other columns, so every setting is there to be asked for.
        for name in columns | settings:
            value = settings.get(name)
            is_numeric = varying.get(name, type(value) in (int, float) or (value is None and name in _NUMERIC_COLUMNS))
            late_name = f"with {name}"  # which sorts after the usual columns
            for key in [name, late_name] if name in _FURTHER_COLUMNS else [name]:
                if not is_numeric:
                    start.hparams[key].string_value = "-" if value is None else shown(name, value)
                elif value is not None:
                    start.hparams[key].number_value = value
            if name in columns:
                # With few that vary, the choices are to be ticked, and not whatever the alphabet puts first.
                column = name if name in varying or name in _USUAL_COLUMNS else late_name
                kind = api_pb2.DATA_TYPE_FLOAT64 if is_numeric else api_pb2.DATA_TYPE_STRING
                experiment.hparam_infos.add(name=column, type=kind, differs=name in varying)
        for tag in self._scores:
            experiment.metric_infos.add(name=api_pb2.MetricName(tag=tag))
        status = api_pb2.STATUS_FAILURE if has_failed else api_pb2.STATUS_SUCCESS
        if not has_failed:  # the columns must not come from a run that does not know its scores
            self._add_hparams(metadata.EXPERIMENT_TAG, experiment=experiment)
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
        scores |= {tag: plain[name] for name, tag in self._shown_first.items() if name in plain}
        values = [Summary.Value(tag=name, simple_value=value) for name, value in scores.items()]
        # While fitting, Lightning numbers a step from 0. The curves count the steps that were taken.
        step = (step or 0) + 1 if self.final_step is None else self.final_step
        self.experiment.file_writer.add_summary(Summary(value=values), step, when)

    def show(self, result: Result, trainer: Trainer) -> None:
        """Give every logger the scores that the Trainer's own test did not, and TensorBoard the audit's findings."""
        score, step = result.metrics[result.metric], result.training.steps
        related_share = result.symmetry and result.symmetry.related_share
        scores = result.metrics | {"test/ceiling": result.ceiling, "test/related_share": related_share}
        log_scores(
            trainer.loggers, {name: each for name, each in scores.items() if name not in trainer.logged_metrics}, step
        )
        self.log_metrics({"test/score": score})
        # On a laptop's screen the settings fill the table, and its first column is the only place left for a score.
        self._title = f"{score:.4f} {self._title}"
        self._scores = self._columns_for(result)
        if result.symmetry:
            self.experiment.add_text("symmetry", result.symmetry.reading, step)
        for layer, accuracy in enumerate(result.probe.accuracy if result.probe else []):
            self.experiment.add_scalar("probe/position_accuracy_by_layer", accuracy, layer)
        for length, each in _by_length(result).items():
            self.experiment.add_scalar(f"{_FIRST}/4 test {result.objective.metric} by length", each, length)

    def _columns_for(self, result: Result) -> list[str]:
        """Only those that all runs have: Parallel Coordinates leaves out a run that lacks one.

        `test/score` repeats the main score under a name that all tasks share.
        """
        chosen = [f"test/{metric.name}" for metric in result.chosen_metrics]
        if "task" in self._job.varying:
            return ["test/score", *chosen, "val/loss"]
        lengths = [f"{result.metric}@{length}" for length in result.chance_by_length]
        ceiling = [] if result.ceiling is None else ["test/ceiling"]
        further = [f"test/{name}" for name in result.objective.further]
        return list(dict.fromkeys([result.metric, *chosen, *lengths, *ceiling, *further, "test/score"]))

    def show_pictures(self, predictor: Predictor, batch: Batch) -> None:
        for tag, picture in pictures_of(predictor, batch).items():
            image = Summary.Image(height=picture.height, width=picture.width, encoded_image_string=picture.png)
            self.experiment.file_writer.add_summary(
                Summary(value=[Summary.Value(tag=f"{_LAST}/{tag}", image=image)]), self.final_step
            )


def _by_length(result: Result) -> dict[int, float]:
    """The score at each further test length, and at the training length if there is just one."""
    task = result.plan.config["task"]
    scores = {int(length): result.metrics[f"{result.metric}@{length}"] for length in result.chance_by_length}
    if scores and type(task.get("length")) is int and not task.get("min_length"):
        scores.setdefault(task["length"], result.metrics[result.metric])
    return {length: score for length, score in sorted(scores.items()) if score is not None}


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
