"""Ranks past the training length: of a task's cells at each length, and of PEs over all tasks."""

import math
import statistics
from collections import defaultdict
from typing import Any, NamedTuple

from permlab.phrases import counted
from permlab.report.cells import Cell, Spread, number, varying
from permlab.report.results_table import Table
from permlab.runs.plan import digest

_OF_THE_PE = ("pe", "positions")


def _is_of_the_pe(name: str) -> bool:
    return name.partition(".")[0] in _OF_THE_PE


class LengthContest(NamedTuple):
    """One longer test length, with all but the PE equal."""

    length: int
    rivals: dict[str, Cell]  # by their PE's label

    def mean(self, name: str) -> float | None:
        spread = self.rivals[name].at_length(self.length)
        return spread.mean if spread else None

    def reciprocal_rank(self, name: str) -> float:
        """Equal means share theirs, and a PE that cannot take the length is last."""
        merits = [self._merit(rival) for rival in self.rivals]
        first = 1 + sum(merit > self._merit(name) for merit in merits)
        return statistics.fmean(1 / rank for rank in range(first, first + merits.count(self._merit(name))))

    @property
    def is_at_chance(self) -> bool:
        return all(
            (mean := self.mean(name)) is None or cell.is_near_chance(mean, cell.chance_at(self.length) or cell.chance)
            for name, cell in self.rivals.items()
        )

    def _merit(self, name: str) -> float:
        mean = self.mean(name)
        return -math.inf if mean is None else self.rivals[name].sign * mean


def ranking(contests: list[LengthContest]) -> list[dict[str, Any]]:
    """Best first."""
    at_chance = sum(contest.is_at_chance for contest in contests)
    reciprocals, scores = defaultdict(list), defaultdict[str, dict[str, list[Any]]](lambda: defaultdict(list))
    for contest in contests:
        for name, cell in contest.rivals.items():
            reciprocals[name].append(contest.reciprocal_rank(name))
            scores[name][f"{cell.metric_name}@{contest.length}"].append(contest.mean(name))
    rows: list[dict[str, Any]] = [
        {
            "pe": name,
            "mean_reciprocal_rank": statistics.fmean(values),
            "contests": len(values),
            "contests_at_chance": at_chance,
            "scores": {key: None if None in each else statistics.fmean(each) for key, each in scores[name].items()},
        }
        for name, values in reciprocals.items()
    ]
    return sorted(rows, key=lambda row: -row["mean_reciprocal_rank"])


def contests_among(cells: list[Cell]) -> tuple[list[LengthContest], list[str]]:
    """Those that every PE took part in, and warnings of what that leaves out."""
    cells = [cell for cell in cells if cell.settings.get("pe") and cell.longer_lengths]
    names = ["pe", *(name for name in varying(cells) if _is_of_the_pe(name) and name != "pe")]
    contests: dict[tuple[str, int], dict[str, Cell]] = defaultdict(dict)
    for cell in cells:
        others = {name: value for name, value in cell.settings.items() if not _is_of_the_pe(name)}
        for length in cell.longer_lengths:
            contests[digest(others | {"version": cell.runs[0].data_version}), length][cell.label(names)] = cell
    # One that met no other, as when it had another budget, must not cost the others their ranking.
    contests = {key: rivals for key, rivals in contests.items() if len(rivals) > 1}
    entrants = {name for rivals in contests.values() for name in rivals}
    full = [LengthContest(length, rivals) for (_, length), rivals in contests.items() if len(rivals) == len(entrants)]
    warnings = []
    if absent := sorted({name for rivals in contests.values() for name in entrants - rivals.keys()}):
        warnings.append(
            f"The ranking leaves out {len(contests) - len(full)} of {len(contests)} contests, which lack a run of "
            f"{'; '.join(absent)}."
        )
    if entrants and (alone := sorted({cell.label(names) for cell in cells} - entrants)):
        warnings.append(f"The ranking leaves out {'; '.join(alone)}, since no other PE has the same settings.")
    return full, warnings


def ranking_table(rows: list[dict[str, Any]]) -> Table:
    columns = list(rows[0]["scores"])
    lines = [
        [
            row["pe"].removeprefix("pe="),
            f"{row['mean_reciprocal_rank']:.2f}",
            *("n/a" if row["scores"][name] is None else number(row["scores"][name]) for name in columns),
        ]
        for row in rows
    ]
    footnotes = [
        "Past the training length. A contest is one task at one length, with all other settings equal "
        f"({rows[0]['contests']} in all). The reciprocal rank is 1 for its best mean, however small the lead, 1/2 for "
        "the second and so on. Equal means share theirs. Scores are means over the contests."
    ]
    if at_chance := rows[0]["contests_at_chance"]:
        footnotes.append(
            f"In {counted(at_chance, 'contest')} no PE is clearly better than chance, so the ranks there mean little."
        )
    return Table(["pe", "mean reciprocal rank", *columns], lines, footnotes)


def length_table(cells: list[Cell]) -> Table:
    """For cells that were scored on the same rows."""
    names, first = varying(cells) or ["model"], cells[0]
    shortest, longest = first.settings.get("task.min_length"), first.training_length
    trained = f"{shortest} to {longest}" if shortest and shortest != longest else str(longest or "")
    columns: dict[tuple[int, str], list[Spread | None]] = {
        (length, f"length {length}"): [cell.at_length(length) for cell in cells]
        for cell in cells
        for length in cell.further_lengths
    }
    columns[longest or 0, f"training length {trained}".strip()] = [cell.score for cell in cells]

    def ranked(spreads: list[Spread | None]) -> list[str]:
        merits = [first.sign * float(number(each.mean)) for each in spreads if each]
        ranks = iter(1 + sum(other > merit for other in merits) for merit in merits)
        return [f"{each} (#{next(ranks)})" if each else "n/a" for each in spreads]

    order = sorted(columns)
    rows = zip(
        *([cell.value(name) for cell in cells] for name in names), *(ranked(columns[key]) for key in order), strict=True
    )
    chances = {name: first.chance if name.startswith("training") else first.chance_at(length) for length, name in order}
    known = ", ".join(f"{number(chance)} at {name}" for name, chance in chances.items() if chance is not None)
    footnote = (
        f"Test {first.metric_name}, and in brackets its rank at that length. Ranks follow the means as shown, however "
        f"close.{f' Chance is {known}.' if known else ''}"
    )
    return Table([*names, *(heading for _, heading in order)], list(map(list, rows)), [footnote])
