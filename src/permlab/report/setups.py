"""Grouping runs: into setups, whose seeds are averaged, and by their test rows, within which setups are compared."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from permlab.report.runs import Run, is_under
from permlab.runs.plan import GROUPS, PARTS, shown
from permlab.runs.result import Result
from permlab.scoring.metrics import Metric
from permlab.scoring.objective import Objective

# Runs that differ in one of these are scored on other rows, or in another way.
OF_THE_TEST_SET = ("task", "metrics", "data.seed", "data.test_rows", "data.length_rows")


@dataclass(frozen=True, eq=False)
class Setup:
    """The runs that differ only in their seed."""

    all_runs: list[Run]  # a seed has several if it was copied, or tested again at further lengths or by other metrics

    @cached_property
    def runs(self) -> list[Run]:
        """One for each seed."""
        by_seed = {run.seed: run for run in reversed(self.all_runs)}
        return sorted(by_seed.values(), key=lambda run: str(run.seed).zfill(10))

    @property
    def settings(self) -> dict[str, Any]:
        return self.all_runs[0].settings

    @property
    def result(self) -> Result:
        """That of one run, for what all have in common."""
        return self.all_runs[0].result

    @property
    def objective(self) -> Objective:
        return self.result.objective

    @property
    def task_name(self) -> str:
        """The name of its file, or else of its task."""
        return self.value("task.path" if self.settings.get("task.path") else "task")

    @property
    def training_length(self) -> int:
        """The longest, or 0 if the task has no such setting."""
        length = self.settings.get("task.length")
        return length if isinstance(length, int) else 0

    def validation_score(self, metric: Metric | None = None, seeds: Container[Any] = ()) -> tuple[float, ...]:
        """The mean of `validation_score` over its runs, or over those with one of `seeds`."""
        scores = [run.validation_score(metric) for run in self.runs if not seeds or run.seed in seeds]
        return tuple(map(statistics.fmean, zip(*scores, strict=True)))

    @property
    def is_audited(self) -> bool:
        return all(run.result.symmetry for run in self.runs)

    @property
    def groups(self) -> Counter[str]:
        """How many runs have each symmetry group."""
        return Counter(run.symmetry.group if run.symmetry.decided else "undecided" for run in self.runs)

    def all_have(self, finding: str) -> bool:
        """Return True if that field of each run's audit is true."""
        return all(getattr(run.symmetry, finding) for run in self.runs)

    @property
    def ceiling(self) -> float | None:
        """The highest of the runs' ceilings, so that it holds for all of them. An undecided audit gives none."""
        ceilings: list[Any] = [run.result.ceiling for run in self.runs]
        return max(ceilings) if self.all_have("decided") and None not in ceilings else None

    @property
    def cap(self) -> float | None:
        """The ceiling, if blindness has lowered it and most test rows are reorderings that the model confuses."""
        is_lowered = self.ceiling != (self.runs[0].symmetry.ceiling_seeing_all or 1)
        return self.ceiling if is_lowered and self.all_have("ceiling_informative") else None

    def value(self, name: str) -> str:
        """A setting as it would be typed, or nothing if it does not apply."""
        applies = name in self.settings if "." in name else self.settings.get(name) is not None
        return shown(name, self.settings[name]) if applies else ""

    def label(self, names: Sequence[str]) -> str:
        return " ".join(f"{name}={self.value(name)}" for name in names if self.value(name))


_Item = TypeVar("_Item", Run, Setup)


def group_by(items: Sequence[_Item], names: Sequence[str]) -> list[list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[repr([item.settings.get(name) for name in names])].append(item)
    return list(groups.values())


def agree(first: Run | Setup, second: Run | Setup, names: Iterable[str]) -> bool:
    """Return True if two runs or setups are the same in each of these settings that applies to both.

    A PE does not apply to a model that ignores it, nor pe.base to a PE without one. A null value does apply.
    """
    for name in names:
        section = name.partition(".")[0]
        options = [first.settings.get(section), second.settings.get(section)]
        is_ignored = section in PARTS and None in options
        is_in_both = name in first.settings and name in second.settings
        applies = not is_ignored and (is_in_both or name == section or options[0] == options[1])
        if applies and first.settings.get(name) != second.settings.get(name):
            return False
    return True


def setting_names(items: Sequence[_Item]) -> list[str]:
    return list(dict.fromkeys(name for item in items for name in item.settings))


def varying(setups: Sequence[Setup]) -> list[str]:
    """The settings that tell these setups apart.

    For pe=rope,alibi that is ["pe"]: pe.base differs too, but merely comes with RoPE. With pe.base=100,1000 it counts.
    """

    def differs(name: str, within: list[str]) -> bool:
        return len(group_by(setups, [*within, name])) > len(group_by(setups, within))

    candidates = [name for name in setting_names(setups) if differs(name, [])]
    names = []
    for name in candidates:
        section = name.partition(".")[0]
        if name in GROUPS:
            is_swept = len({setup.value(name) for setup in setups} - {""}) > 1
        else:
            is_swept = differs(name, ["task", section] if section in GROUPS else ["task"])
        if is_swept:
            names.append(name)
    for name in candidates:  # and whatever else it takes to give each setup a label of its own
        if differs(name, names):
            names.append(name)
    return names


def by_test_set(runs: list[Run]) -> dict[str, list[Setup]]:
    """The finished runs as setups, under a title for each set of test rows, such as "sorted task.length=20"."""
    finished = [run for run in runs if run.result.error is None]
    names = [name for name in setting_names(finished) if is_under(name, OF_THE_TEST_SET)]
    by_task_name = defaultdict(list)
    for alike in group_by(finished, names):
        # `init_from` may move rows to training. A run that does not say which rows it tested is taken to agree.
        usual = next(filter(None, (run.result.training.test_digest for run in alike)), None)
        by_rows = defaultdict(list)
        for run in alike:
            data = run.result.plan.fingerprint.data
            by_rows[run.result.training.test_digest or usual, run.result.metric, *data.values()].append(run)
        for setups in map(_setups_of, by_rows.values()):
            by_task_name[setups[0].task_name].append(setups)

    titled = {}
    for task, test_sets in by_task_name.items():
        differing = [name for name in varying([setups[0] for setups in test_sets]) if name in names]
        titles = [f"{task} {setups[0].label(differing)}".strip() for setups in test_sets]
        for index, title in enumerate(titles):
            number = f" (rows {titles[: index + 1].count(title)})" if titles.count(title) > 1 else ""
            titled[title + number] = test_sets[index]
    return titled


def _setups_of(runs: list[Run]) -> list[Setup]:
    """In a table's order: numbers ascend, and options stand as they were swept, after `none`."""

    def completeness(run: Run) -> tuple[bool, int]:
        return bool(run.result.symmetry), len(run.result.metrics)

    setups = [Setup(sorted(same, key=completeness, reverse=True)) for same in group_by(runs, setting_names(runs))]
    as_swept = {name: ["none", *(setup.value(name) for setup in setups)] for name in varying(setups)}

    def rank(setup: Setup, name: str) -> tuple[bool, float]:
        value = setup.settings.get(name)
        return (True, value) if isinstance(value, int | float) else (False, as_swept[name].index(setup.value(name)))

    return sorted(setups, key=lambda setup: [rank(setup, name) for name in as_swept])
