"""What TensorBoard shows of a run."""

from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import TensorBoardLogger
from torch.utils.tensorboard.summary import hparams

from permlab.runs.plan import Plan, settings_of, shown

# HPARAMS takes its columns from one run, sorts them and ticks the first five. So all runs name the same ones,
# and those after the five begin with "with".
_CHOICES = ("task", "pe", "mask", "pool", "seed")
_FURTHER = ("model", "positions", "model.layers", "model.width", "optimizer.lr", "trainer.max_steps")
_METRICS = ("test/accuracy", "test/ceiling", "test/related_share", "test/accuracy_shuffled", "test/mae")


class Board(TensorBoardLogger):
    """Writes events straight into the run's folder, so that the folder's name is the run's."""

    def __init__(self, folder: Path, plan: Plan) -> None:
        super().__init__(folder, name="", version="", default_hp_metric=False, flush_secs=2)
        values = settings_of(plan.config) | plan.choices
        columns = {name: values[name] if name == "seed" else values[name] or "-" for name in _CHOICES}
        columns |= {f"with {name}": shown(name, values.get(name)) for name in _FURTHER}
        columns["with overrides"] = " ".join(f"{name}={shown(name, value)}" for name, value in plan.changed.items())
        experiment, session_start, _ = hparams(columns, dict.fromkeys(_METRICS, 0.0))
        self.experiment.file_writer.add_summary(experiment)
        self.experiment.file_writer.add_summary(session_start)
        self._rows_shown = 0

    def save(self) -> None:
        """Lightning would add an empty hparams.yaml."""

    def finalize(self, status: str) -> None:
        """Lightning would close the file after each stage, and the next would open another."""

    def show_history(self, history: list[dict[str, float]]) -> None:
        for row in history[self._rows_shown :]:
            self.log_metrics({name: value for name, value in row.items() if name != "step"}, int(row["step"]))
        self._rows_shown = len(history)

    def show_findings(self, findings: dict[str, Any]) -> None:
        symmetry, step = findings["symmetry"], findings["training"]["steps"]
        scores = findings["metrics"] | {
            "test/ceiling": findings["ceiling"],
            "test/related_share": symmetry["related_share"],
        }
        self.log_metrics({name: value for name, value in scores.items() if value is not None}, step)
        self.experiment.add_text("symmetry", symmetry["reading"], step)
        for layer, accuracy in enumerate(findings["probe"]["accuracy"] if findings["probe"] else []):
            self.log_metrics({"probe/position_accuracy_by_layer": accuracy}, layer)
