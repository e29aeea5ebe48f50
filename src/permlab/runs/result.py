"""The contents of result.json. docs/run-format.md describes each key."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from permlab.runs.integrity import validated, with_checksum
from permlab.runs.plan import Plan
from permlab.scoring.metrics import BUILT_IN, Metric, monitored
from permlab.scoring.objective import OBJECTIVES, Objective

if TYPE_CHECKING:  # the code that reads a score knows whether it can be None
    Score = Any
else:
    Score = float | None

# What a model is blind to, in words, by the stored name of its symmetry group.
BLIND_TO = {
    "all": "order",
    "trivial": "nothing",
    "reversal": "reversal",
    "cyclic": "rotation",
    "dihedral": "rotation and reversal",
    "blocks": "order within some sets of positions",
    "other": "some reorderings",
}


@dataclass(frozen=True, kw_only=True)
class Training:
    """How a run's training went.

    Attributes:
        steps: The number of optimiser steps.
        kept_step: The step whose weights were tested.
        converged: Whether `trainer.patience` ran out, or None if it was not set.
        validation: The validation scores of the tested weights.
        continued_from: The step from which a stopped run was resumed, or 0.
        seconds: The training time since that step.
        device: The type of the device, such as "cuda".
        device_index: Which GPU was used.
        parameters: The number of the model's parameters.
        training_digest: A digest of the training rows, and of how they were encoded and ordered.
        validation_digest: A digest that is equal for runs with the same validation rows.
        test_digest: A digest that is equal for runs with the same test rows.
        reused_from: The run that trained these weights, if this one did not.
    """

    steps: int = 0
    kept_step: int = 0
    converged: bool | None = None
    validation: dict[str, Score] = field(default_factory=dict)
    continued_from: int = 0
    seconds: float = 0.0
    device: str | None = None
    device_index: int | None = None
    parameters: int = 0
    training_digest: str | None = None
    validation_digest: str | None = None
    test_digest: str | None = None
    reused_from: str | None = None


@dataclass(frozen=True, kw_only=True)
class Symmetry:
    """What the audit found that a run's trained model is blind to.

    Attributes:
        group: The name of the group of reorderings that leave the outputs unchanged: a key of `BLIND_TO`.
        length: The row length at which the audit ran.
        decided: Whether a larger group was ruled out.
        faults: The names of the faults that the audit found, such as "padding_leak".
        architectural: Whether the group also holds with new random weights.
        related_share: The share of test rows that the model cannot tell from a different test row.
        ceiling_informative: Whether that share is above 0.5, so that the ceiling is not loose.
        ceiling_seeing_all: The ceiling of a model that is blind to nothing.
        only_up_to: The length up to which the group was confirmed, if some test rows are longer.
        fails_at: A length at which the group does not hold.
        stopped_early: Whether the audit reached its limit of calls.
        reading: The finding in words.
        audit: The audit's other fields. result.json holds them beside these, and they are not read back.
    """

    group: str = "-"
    length: int | None = None
    decided: bool = True
    faults: list[str] | None = None
    architectural: bool | None = None
    related_share: float | None = None
    ceiling_informative: bool | None = None
    ceiling_seeing_all: float | None = None
    only_up_to: int | None = None
    fails_at: int | None = None
    stopped_early: bool = False
    reading: str = ""
    audit: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Probe:
    """The accuracy with which an element's position can be read out of each layer, and the accuracy of guessing."""

    accuracy: list[float]
    chance: float


@dataclass(frozen=True, kw_only=True)
class Result:
    """What a run found, or the error that it failed with.

    Attributes:
        plan: The run's plan.
        error: The message of the error, or None if the run finished.
        objective_name: The kind of task, such as "classes" or "regression". Its stored key is "objective".
        metrics: The test scores, by names such as "test/accuracy@20".
        chosen_metrics: The metrics that the `metrics` group added.
        chance: The score of the best constant answer.
        chance_by_length: The same for each of `task.test_lengths`.
        why_no_score: For each of those lengths that has no score, the reason.
        test_length: `task.length`, if all ordinary test rows have that length.
        symmetry: What the model is blind to, if it was audited.
        ceiling: The best score that a model with that blindness could reach on the test rows.
        data: The numbers of rows, and the task's own details.
        probe: The position probe's result, with `probe=true`.
        training: How training went.
        history: The step and the scores of each validation.
        versions: The versions of permlab and its libraries.
        notes: What the run told the user.
        ignored: The chosen options that proved to have no effect once the data were read, by their groups.
        about: The task's description.
        panel: The name of the file in `.panels` that holds the quick learners' scores on the same test rows.
        checksums: The checksums of the run's other files, by their names. Format 1 has None for each.
    """

    plan: Plan
    error: str | None = None
    objective_name: str = "classes"
    metrics: dict[str, Score] = field(default_factory=dict)
    chosen_metrics: list[Metric] = field(default_factory=list)
    chance: float | None = None
    chance_by_length: dict[str, float] = field(default_factory=dict)
    why_no_score: dict[str, str] = field(default_factory=dict)
    test_length: int | None = None
    symmetry: Symmetry | None = None
    ceiling: float | None = None
    data: dict[str, Any] = field(default_factory=dict)
    probe: Probe | None = None
    training: Training = Training()
    history: list[dict[str, int | Score]] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    ignored: dict[str, str] = field(default_factory=dict)
    about: str = ""
    panel: str = ""
    checksums: dict[str, str | None] = field(default_factory=dict)

    @property
    def objective(self) -> Objective:
        return OBJECTIVES[self.objective_name]

    @property
    def choices(self) -> dict[str, Any]:
        """The plan's choices, with None for those that proved to have no effect."""
        return self.plan.choices | dict.fromkeys(self.ignored)

    @property
    def metric(self) -> str:
        """The name of the task's own test score, such as "test/accuracy"."""
        return f"test/{self.objective.metric}"

    @property
    def monitor(self) -> Metric:
        """The metric whose validation score chooses between runs."""
        watched = self.plan.settings.get("trainer.monitor") or f"val/{self.objective.metric}"
        return monitored(watched, self.chosen_metrics)

    @property
    def leading_metric(self) -> Metric:
        """The score that is shown first: the monitored one if it has a test score, and otherwise the task's own."""
        return self.monitor if f"test/{self.monitor.name}" in self.metrics else BUILT_IN[self.objective.metric]

    def to_json(self) -> dict[str, Any]:
        """Return the contents of result.json, in which the plan's keys stand beside the result's."""
        record = asdict(self)
        plan = record.pop("plan")
        record["objective"] = record.pop("objective_name")
        if self.symmetry:
            record["symmetry"] |= record["symmetry"].pop("audit")
        if self.error is None:
            status = "done"
            del record["error"]
        else:
            status = "failed"
            record = {name: record[name] for name in ("error", "metrics", "symmetry", "ceiling", "data")}
        del plan["choices"]
        return with_checksum({"status": status, "choices": self.choices, **record, **plan})

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Result":
        """Parse the contents of result.json. Raise LookupError, TypeError or ValueError if they are malformed."""
        values = stored | {"plan": Plan.from_json(stored)}
        if stored["status"] == "failed":
            return validated(cls, values | {"error": str(stored.get("error"))})
        result = validated(cls, values | {"objective_name": stored["objective"], "error": None})
        has_steps = all("step" in row for row in result.history)
        if stored["status"] != "done" or result.metrics[result.metric] is None or not has_steps:
            raise ValueError("not the result of a finished run")
        return result
