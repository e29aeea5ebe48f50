"""A cell: the runs that differ only in their seed."""

import math
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from permlab.objective import Objective, is_skewed
from permlab.runs.folder import StoredRun
from permlab.runs.plan import digest, renamed, shown
from permlab.runs.result import Result, Symmetry
from permlab.scoring.metrics import BUILT_IN, Metric

GENERALISES = 0.9
OF_A_TASK = ["task", "task.path", "task.label"]  # the settings that say what is predicted
_NEAR_CHANCE = 0.06  # of the way from chance to a perfect score


@dataclass(frozen=True)
class Run:
    on_disk: StoredRun
    paths: dict[str, str]  # for each data file, the path that a file with its contents goes by in this report

    @property
    def folder(self) -> Path:
        return self.on_disk.path

    @property
    def result(self) -> Result:
        return self.on_disk.result

    @property
    def choices(self) -> dict[str, Any]:
        return self.result.choices

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that could make it differ from another run, except its seed."""
        settings, ignored = renamed(self.result.plan.settings, self.paths), self.result.ignored
        kept = {name: value for name, value in settings.items() if name.partition(".")[0] not in ("seed", *ignored)}
        return kept | dict.fromkeys(ignored) | {"version": self.version}

    @property
    def version(self) -> str:
        """A digest of its code and data."""
        fingerprint = self.result.plan.fingerprint
        start = [fingerprint.start] if fingerprint.start else []
        return digest([fingerprint.package, [*fingerprint.plugins.values()], self.data_version, *start])[:6]

    @property
    def data_version(self) -> str:
        return digest([*self.result.plan.fingerprint.data.values()])

    @property
    def symmetry(self) -> Symmetry:
        return self.result.symmetry or Symmetry()

    @property
    def validation_merit(self) -> tuple[float, float]:
        return self.merit_by(BUILT_IN[self.result.objective.metric])

    def merit_by(self, metric: Metric) -> tuple[float, float]:
        """Higher is better: by that score on the validation rows, and on a tie by their loss."""
        scores = self.result.training.validation
        score = scores.get(f"val/{metric.name}")
        return (-math.inf if score is None else metric.sign * score), -(scores.get("val/loss") or 0)


class Spread(NamedTuple):
    """Values over seeds."""

    values: list[float]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @property
    def sd(self) -> float | None:
        return statistics.stdev(self.values) if len(self.values) > 1 else None

    def __str__(self) -> str:
        return number(self.mean) if self.sd is None else f"{number(self.mean)} ± {number(self.sd, like=self.mean)}"


def number(value: float, like: float | None = None) -> str:
    """Three decimals, or more where those would pass `like`, by default the value itself, off as 0 or 1."""
    like = value if like is None else like
    if 0.9995 <= like < 1:
        return f"{min(value, 0.9999) if value < 1 else value:.4f}"
    if abs(like) >= 1000:
        return f"{value:.0f}"
    return f"{value:.3g}" if 0 < abs(like) < 0.01 else f"{value:.3f}"


@dataclass(frozen=True)
class Cell:
    runs: list[Run]

    @cached_property
    def settings(self) -> dict[str, Any]:
        return self.runs[0].settings

    @property
    def objective(self) -> Objective:
        return self.runs[0].result.objective

    @property
    def metric(self) -> str:
        return self.runs[0].result.metric

    @property
    def metric_name(self) -> str:
        return self.objective.title

    @property
    def sign(self) -> int:
        """1 if a higher score is better, or else −1."""
        return self.objective.sign

    @cached_property
    def score(self) -> Spread:
        return Spread([run.result.metrics[self.metric] for run in self.runs])

    @property
    def validation_merit(self) -> tuple[float, ...]:
        return tuple(map(statistics.fmean, zip(*(run.validation_merit for run in self.runs), strict=True)))

    def spread(self, metric: str) -> Spread | None:
        """None unless the metric applies to every run."""
        values: list[Any] = [run.result.metrics.get(metric) for run in self.runs]
        return None if None in values else Spread(values)

    @property
    def chosen_metrics(self) -> dict[str, Metric]:
        """Those of the `metrics` group, apart from the main score."""
        return {each.name: each for each in self.runs[0].result.chosen_metrics if each.name != self.objective.metric}

    @property
    def is_audited(self) -> bool:
        return all(run.result.symmetry for run in self.runs)

    def at_length(self, length: int) -> Spread | None:
        return self.spread(f"{self.metric}@{length}")

    def generalising(self, length: int) -> int | None:
        """How many seeds get nearly all rows of this length wholly right. A mean hides that some do and some do not."""
        metric = "exact_match" if self.objective.symmetry == "equivariant" else "accuracy"
        spread = self.spread(f"test/{metric}@{length}") if self.sign > 0 else None
        return None if spread is None else sum(score >= GENERALISES for score in spread.values)

    def chance_at(self, length: int) -> float | None:
        return self.runs[0].result.chance_by_length.get(str(length))

    def headway(self, score: float, chance: float) -> float:
        """How far `score` is along the way from chance to perfect: 0 to 1, or less if it is worse than chance."""
        perfect = float(self.sign > 0)
        return (score - chance) / (perfect - chance) if perfect != chance else 0.0

    def is_near_chance(self, score: float, chance: float | None) -> bool:
        """Or worse. Among many classes, a small score may yet be several times chance."""
        if chance is None or (self.sign > 0 and 0 < 2 * chance <= score):
            return False
        return self.headway(score, chance) < _NEAR_CHANCE

    @property
    def chance(self) -> float | None:
        return self.runs[0].result.chance

    @property
    def ceiling(self) -> float | None:
        """The highest of the runs' ceilings, so that it holds for all of them. An undecided audit gives none."""
        ceilings = [run.result.ceiling if run.symmetry.decided else None for run in self.runs]
        return None if None in ceilings else max(each or 0.0 for each in ceilings)

    def all_have(self, finding: str) -> bool:
        return all(getattr(run.symmetry, finding) for run in self.runs)

    @property
    def informative_ceiling(self) -> float | None:
        return self.ceiling if self.all_have("ceiling_informative") else None

    @property
    def ceiling_seeing_all(self) -> float:
        """What identical test rows with different labels leave for any model, as far as is known."""
        return self.runs[0].symmetry.ceiling_seeing_all or 1.0

    @property
    def cap(self) -> float | None:
        """The ceiling, if it is informative and blindness has lowered it."""
        return self.informative_ceiling if self.informative_ceiling != self.ceiling_seeing_all else None

    @property
    def groups(self) -> Counter[str]:
        return Counter(run.symmetry.group if run.symmetry.decided else "undecided" for run in self.runs)

    @property
    def skewed(self) -> bool:
        classes = len(self.runs[0].result.data.get("classes") or ())
        return is_skewed(classes, self.chance or 0) and bool(self.spread("test/balanced_accuracy"))

    @property
    def further_lengths(self) -> list[int]:
        lengths = (name.removeprefix(f"{self.metric}@") for name in self.runs[0].result.metrics)
        return sorted(int(length) for length in lengths if length.isdecimal())

    @property
    def training_length(self) -> int | None:
        """The longest, if there are several."""
        length = self.settings.get("task.length")
        return length if isinstance(length, int) else None

    @property
    def longer_lengths(self) -> list[int]:
        return [length for length in self.further_lengths if length > (self.training_length or 0)]

    def value(self, name: str) -> str:
        return "-" if self.settings.get(name) is None else shown(name, self.settings[name])

    def label(self, names: list[str]) -> str:
        return " ".join(f"{name}={self.value(name)}" for name in names if self.settings.get(name) is not None)


def group_by(cells: list[Cell], names: list[str]) -> list[list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[digest([cell.settings.get(name) for name in names])].append(cell)
    return list(groups.values())


def longest_length(cells: list[Cell]) -> int:
    """Of their further test lengths, or 0."""
    return max((length for cell in cells for length in cell.further_lengths), default=0)


def varying(cells: list[Cell]) -> list[str]:
    """The settings that tell these cells apart, without those that merely come with a choice."""
    choices = list(dict.fromkeys(name for cell in cells for name in cell.runs[0].choices if name in cell.settings))
    others = [name for name in dict.fromkeys(name for cell in cells for name in cell.settings) if name not in choices]

    def differs(name: str, among: list[Cell]) -> bool:
        return len({digest(cell.settings.get(name)) for cell in among}) > 1

    names = [name for name in choices if len({cell.settings.get(name) for cell in cells} - {None}) > 1]
    for name in others:
        owner = name.partition(".")[0]
        peers = group_by(cells, [owner if owner in choices else "task"])
        if name != "version" and any(differs(name, among) for among in peers):
            names.append(name)
    for name in (*choices, *others):  # whatever it takes to give each cell a label of its own
        if any(differs(name, among) for among in group_by(cells, names)):
            names.append(name)
    return names
