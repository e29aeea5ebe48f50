"""The format of result.json."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from permlab.runs.integrity import validated, with_checksum
from permlab.runs.plan import Plan
from permlab.scoring.metrics import BUILT_IN, Metric, monitored
from permlab.scoring.objective import OBJECTIVES, Objective

if TYPE_CHECKING:  # a reader knows which scores a run has
    Score = Any
else:
    Score = float | None

# For people, by the stored name of a model's group.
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
    steps: int = 0
    kept_step: int = 0  # whose weights were tested
    converged: bool | None = None  # whether trainer.patience ran out
    validation: dict[str, Score] = field(default_factory=dict)  # of the kept weights
    continued_from: int = 0
    seconds: float = 0.0
    device: str | None = None
    device_index: int | None = None  # which GPU
    parameters: int = 0
    training_digest: str | None = None  # of the training rows, and how they were coded and ordered
    validation_digest: str | None = None  # equal for runs that were validated on the same rows
    test_digest: str | None = None
    reused_from: str | None = None  # the run that trained these weights, if this one did not


@dataclass(frozen=True, kw_only=True)
class Symmetry:
    group: str = "-"
    length: int | None = None
    decided: bool = True
    faults: list[str] | None = None
    architectural: bool | None = None
    related_share: float | None = None
    ceiling_informative: bool | None = None
    ceiling_seeing_all: float | None = None
    only_up_to: int | None = None  # the length as far as which it was shown, if test rows are longer
    fails_at: int | None = None  # a length at which it was shown not to hold
    stopped_early: bool = False  # at its share of the run's work
    reading: str = ""
    audit: dict[str, Any] = field(default_factory=dict)  # its other findings, stored beside these


@dataclass(frozen=True)
class Probe:
    accuracy: list[float]  # by layer
    chance: float


@dataclass(frozen=True, kw_only=True)
class Result:
    """What a run found, or the `error` that it failed with."""

    plan: Plan
    error: str | None = None
    objective_name: str = "classes"  # stored as "objective"
    metrics: dict[str, Score] = field(default_factory=dict)
    chosen_metrics: list[Metric] = field(default_factory=list)  # those of the `metrics` group
    chance: float | None = None
    chance_by_length: dict[str, float] = field(default_factory=dict)  # for the further test lengths
    why_no_score: dict[str, str] = field(default_factory=dict)  # for those of them that have none
    test_length: int | None = None  # `task.length`, if all of the ordinary test rows have it
    symmetry: Symmetry | None = None
    ceiling: float | None = None
    data: dict[str, Any] = field(default_factory=dict)  # counts of rows, and the task's own details
    probe: Probe | None = None
    training: Training = Training()
    history: list[dict[str, int | Score]] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    ignored: dict[str, str] = field(default_factory=dict)  # choices that the data proved to have no effect
    about: str = ""  # the task in its own words
    panel: str = ""  # the name under which the quick learners' scores on its test rows are kept
    checksums: dict[str, str | None] = field(default_factory=dict)  # of the run's other files, by their names

    @property
    def objective(self) -> Objective:
        return OBJECTIVES[self.objective_name]

    @property
    def choices(self) -> dict[str, Any]:
        return self.plan.choices | dict.fromkeys(self.ignored)

    @property
    def metric(self) -> str:
        return f"test/{self.objective.metric}"

    @property
    def monitor(self) -> Metric:
        """The score by which runs are chosen, on the validation rows."""
        watched = self.plan.config.get("trainer", {}).get("monitor") or f"val/{self.objective.metric}"
        return monitored(watched, self.chosen_metrics)

    @property
    def leading_metric(self) -> Metric:
        """The score that is shown first: the monitored one if it has a test score, and otherwise the task's own."""
        return self.monitor if f"test/{self.monitor.name}" in self.metrics else BUILT_IN[self.objective.metric]

    def to_json(self) -> dict[str, Any]:
        found = asdict(self)
        plan = found.pop("plan")
        error = found.pop("error")
        found["objective"] = found.pop("objective_name")
        if self.symmetry:
            found["symmetry"] |= found["symmetry"].pop("audit")
        if error is not None:
            found = {"error": error, **{name: found[name] for name in ("metrics", "symmetry", "ceiling", "data")}}
        status = "done" if error is None else "failed"
        return with_checksum({"status": status, "choices": None, **found, **plan} | {"choices": self.choices})

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Result":
        """Raise LookupError, TypeError or ValueError if a key is missing or malformed."""
        values = stored | {"plan": Plan.from_json(stored)}
        if stored["status"] == "failed":
            return validated(cls, values | {"error": str(stored.get("error"))})
        result = validated(cls, values | {"objective_name": stored["objective"], "error": None})
        has_steps = all("step" in row for row in result.history)
        if stored["status"] != "done" or result.metrics[result.metric] is None or not has_steps:
            raise ValueError("not the result of a finished run")
        return result
