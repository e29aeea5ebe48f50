"""Group runs into setups and test sets, and choose each setup's hyperparameters on the validation rows."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from functools import cached_property
from typing import Any, TypeVar

from permlab.errors import SettingError, suggestion
from permlab.report.runs import Run, is_under
from permlab.runs.plan import GROUPS, PARTS, shown
from permlab.scoring.metrics import Metric

# Runs that differ in one of these are scored on different rows, or in a different way.
TEST_SET_SETTINGS = ("task", "metrics", "data.seed", "data.test_rows", "data.length_rows")


class Setup:
    """The finished runs that differ only in their seed.

    Attributes:
        all_runs: The runs, the most complete first. A seed has several if its run was copied, or was tested again at
            further lengths or with further metrics.
        runs: One run for each seed.
        settings: The settings that the runs share.
        result: One run's result, for the facts that all share.
        training_length: The length of the longest training rows, or 0 if the task has no such setting.
        failed_in_folder: Every failed run of the report, whatever its settings.
    """

    def __init__(self, runs: list[Run], failed_in_folder: list[Run]) -> None:
        self.all_runs = sorted(runs, key=_completeness, reverse=True)
        by_seed = {run.seed: run for run in reversed(self.all_runs)}
        self.runs = sorted(by_seed.values(), key=lambda run: str(run.seed).zfill(10))
        first = self.all_runs[0]
        self.settings = first.settings
        self.result = first.result
        self.objective = first.result.objective
        length = first.settings.get("task.length")
        self.training_length = length if isinstance(length, int) else 0
        self.failed_in_folder = failed_in_folder

    @cached_property
    def failures(self) -> int:
        """The number of runs with these settings that failed."""
        return len(self.failed_runs())

    def failed_runs(self, except_in: str = "") -> list[Run]:
        """Return the failed runs that have this setup's settings, apart from the setting `except_in`."""
        return [run for run in self.failed_in_folder if agree(self, run, {*self.settings, *run.settings} - {except_in})]

    def validation_score(self, metric: Metric | None = None, seeds: Container[Any] = ()) -> tuple[float, ...]:
        """Return the mean of `Run.validation_score` over the given seeds, or by default over all."""
        scores = [run.validation_score(metric) for run in self.runs if not seeds or run.seed in seeds]
        return tuple(map(statistics.fmean, zip(*scores, strict=True)))

    @property
    def is_audited(self) -> bool:
        return all(run.result.symmetry for run in self.runs)

    @property
    def groups(self) -> Counter[str]:
        """The number of runs that have each symmetry group."""
        return Counter(run.symmetry.group if run.symmetry.decided else "undecided" for run in self.runs)

    def all_have(self, finding: str) -> bool:
        """Return True if the field of `Symmetry` with this name is true for every run."""
        return all(getattr(run.symmetry, finding) for run in self.runs)

    @property
    def ceiling(self) -> float | None:
        """The highest of the runs' ceilings, which holds for them all. None if an audit is undecided or gave none."""
        ceilings: list[Any] = [run.result.ceiling for run in self.runs]
        return max(ceilings) if self.all_have("decided") and None not in ceilings else None

    @property
    def tight_ceiling(self) -> float | None:
        """The ceiling, but only if blindness lowers it and most test rows are reorderings that the model confuses."""
        is_lowered = self.ceiling != (self.runs[0].symmetry.ceiling_seeing_all or 1)
        return self.ceiling if is_lowered and self.all_have("ceiling_informative") else None

    def value(self, name: str) -> str:
        """Return a setting's value as a user would type it, or "" if the setting does not apply."""
        applies = name in self.settings if "." in name else self.settings.get(name) is not None
        return shown(name, self.settings[name]) if applies else ""

    def subset(self, names: Iterable[str]) -> dict[str, Any]:
        """Return the named settings as a dict, with None for a setting that does not apply."""
        return {name: self.settings.get(name) for name in names}

    def label(self, names: Sequence[str]) -> str:
        """Return the named settings as overrides, such as "pe=rope mask=causal"."""
        return " ".join(f"{name}={self.value(name)}" for name in names if self.value(name))


def _completeness(run: Run) -> tuple[bool, int]:
    return bool(run.result.symmetry), len(run.result.metrics)


_Item = TypeVar("_Item", Run, Setup)


def group_by(items: Sequence[_Item], names: Sequence[str]) -> list[list[_Item]]:
    """Group runs or setups by their values of the named settings, in order of first appearance."""
    groups = defaultdict(list)
    for item in items:
        groups[repr([item.settings.get(name) for name in names])].append(item)
    return list(groups.values())


def agree(first: Run | Setup, second: Run | Setup, names: Iterable[str]) -> bool:
    """Return True if two runs or setups have the same value in each named setting that applies to both.

    `pe` does not apply to a model that ignores it, and `pe.base` does not apply to a PE that has no base. A setting
    whose value is null does apply.
    """
    ours = first.settings
    theirs = second.settings
    for name in names:
        section = name.partition(".")[0]
        is_ignored = section in PARTS and None in (ours.get(section), theirs.get(section))
        is_in_both = name in ours and name in theirs
        applies = is_in_both or name == section or ours.get(section) == theirs.get(section)
        if applies and not is_ignored and ours.get(name) != theirs.get(name):
            return False
    return True


def _setting_names(items: Sequence[_Item]) -> list[str]:
    return list(dict.fromkeys(name for item in items for name in item.settings))


def varying(setups: Sequence[Setup]) -> list[str]:
    """Return the settings that tell these setups apart.

    For pe=rope,alibi that is ["pe"]. pe.base differs too, but only because it comes with RoPE. It is listed if it was
    swept itself, as by pe.base=100,1000.
    """

    def differs(name: str, within: list[str]) -> bool:
        return len(group_by(setups, [*within, name])) > len(group_by(setups, within))

    differing = [name for name in _setting_names(setups) if differs(name, [])]
    names = []
    for name in differing:
        section = name.partition(".")[0]
        if name in GROUPS:
            is_swept = len({setup.value(name) for setup in setups} - {""}) > 1
        else:
            is_swept = differs(name, ["task", section] if section in GROUPS else ["task"])
        if is_swept:
            names.append(name)
    # Add whatever else is needed to give each setup a label of its own.
    for name in differing:
        if differs(name, names):
            names.append(name)
    return names


def by_test_set(runs: list[Run]) -> dict[str, list[Setup]]:
    """Group the finished runs into setups, under a title for each set of test rows, such as "sorted task.length=20"."""
    finished = [run for run in runs if run.result.error is None]
    failed = [run for run in runs if run.result.error is not None]
    names = [name for name in _setting_names(finished) if is_under(name, TEST_SET_SETTINGS)]
    by_task = defaultdict(list)
    for same_settings in group_by(finished, names):
        for same_rows in _by_test_rows(same_settings):
            setups = [Setup(same, failed) for same in group_by(same_rows, _setting_names(same_rows))]
            first = setups[0]
            task = first.value("task.path") if first.settings.get("task.path") else first.value("task")
            by_task[task].append(_in_table_order(setups))

    titled = {}
    for task, test_sets in by_task.items():
        examples = [setups[0] for setups in test_sets]
        differing = [name for name in varying(examples) if name in names]
        titles = [f"{task} {setup.label(differing)}".strip() for setup in examples]
        for index, title in enumerate(titles):
            suffix = f" (rows {titles[: index + 1].count(title)})" if titles.count(title) > 1 else ""
            titled[title + suffix] = test_sets[index]
    return titled


def _by_test_rows(runs: list[Run]) -> Iterable[list[Run]]:
    """Split runs whose test rows differ despite equal settings: a file was edited, or `init_from` moved some rows."""
    # A run that did not record its test rows is taken to share those of the first run that did.
    usual_rows = next(filter(None, (run.result.training.test_digest for run in runs)), None)
    groups = defaultdict(list)
    for run in runs:
        result = run.result
        data_digests = result.plan.fingerprint.data.values()
        groups[result.training.test_digest or usual_rows, result.metric, *data_digests].append(run)
    return groups.values()


def _in_table_order(setups: list[Setup]) -> list[Setup]:
    """Sort setups so that numbers ascend, and options keep the order in which they were swept, after `none`."""
    swept = {name: ["none", *(setup.value(name) for setup in setups)] for name in varying(setups)}

    def rank(setup: Setup, name: str) -> tuple[bool, float]:
        value = setup.settings.get(name)
        if isinstance(value, int | float):
            return True, value
        return False, swept[name].index(setup.value(name))

    return sorted(setups, key=lambda setup: [rank(setup, name) for name in swept])


TUNED_BY_DEFAULT = ("optimizer", "scheduler")
# These change the rows or the score on which the choice would be made, or are not hyperparameters.
_NOT_TUNABLE = (*TEST_SET_SETTINGS, "data.validation_rows", "trainer.monitor", "seed", "twin")


def checked_tune(tune: Any, runs: list[dict[str, Any]]) -> list[str] | None:
    """Return the value of `tune=` as a list of names, or None for the default.

    Raise SettingError for a name that is not among the settings of `runs`, or that cannot be tuned.
    """
    if tune is None:
        return None
    names = list(map(str, tune if isinstance(tune, list | tuple) else [tune]))
    known = sorted(set().union(*runs))
    monitors_the_loss = any(settings.get("trainer.monitor") == "val/loss" for settings in runs)
    for name in names:
        if name not in known:
            raise SettingError(f"tune: {name} is not a setting of these runs.{suggestion(name, known)}")
        if is_under(name, _NOT_TUNABLE) or (monitors_the_loss and is_under(name, ["loss"])):
            raise SettingError(
                f"tune: {name} cannot be chosen on validation, because the scores of its values are not comparable. "
                "Leave it out of tune."
            )
    return names


def validation_scores(grid: list[Setup]) -> dict[Setup, tuple[float, ...]]:
    """Return each eligible candidate's mean validation score, over the seeds that all eligible candidates have.

    A candidate with a failed run is not eligible, since the mean of its other seeds would flatter it. If every
    candidate has one, all are eligible.
    """
    eligible = [setup for setup in grid if not setup.failures] or grid
    shared_seeds = set.intersection(*({run.seed for run in setup.runs} for setup in eligible))
    return {setup: setup.validation_score(seeds=shared_seeds) for setup in eligible}


def is_at_edge(name: str, best: Setup, grid: list[Setup]) -> bool:
    """Return True if the chosen value of a numeric setting is the smallest or largest that was tried, and is not 0."""
    tried: list[Any] = [*grid, *best.failed_runs(except_in=name)]
    values = [each.settings.get(name) for each in tried]
    numbers = {value for value in values if type(value) in (int, float)}
    return len(numbers) > 1 and best.settings.get(name) in {min(numbers), max(numbers)} - {0}
