"""The results in a few sentences. Each must be true of the numbers, also on ties, at chance and after failures."""

from collections.abc import Iterator

from permlab.report.cells import Cell, Run, Spread, longest_length, number, varying
from permlab.report.results import by_test_set

_TIE = 0.01  # the most that tied accuracies differ by, and the share that tied errors do

_Score = tuple[Spread, Cell]


def listed(cells: list[Cell], names: list[str]) -> str:
    labels = [cell.label(names or ["model", "pe", "mask", "pool"]) for cell in cells]
    return "; ".join(labels[:4]) + (f"; and {len(labels) - 4} more" if len(labels) > 4 else "")


def _margin(chance: float | None, best: float = 1.0) -> float:
    """Between shares that tie. It shrinks with the room above chance, and with a best score that is small."""
    return _TIE * min(1, 2 * (1 - (chance or 0)), 2 * best)


def _leaders(scores: list[_Score], chance: float | None) -> list[_Score]:
    """The best, and those that tie with it."""
    ranked = sorted(scores, key=lambda score: -score[1].sign * score[0].mean)
    best, cell = ranked[0][0].mean, ranked[0][1]
    margin = (_margin(chance, best) if cell.sign > 0 else _TIE * abs(best)) + 1e-12
    return [score for score in ranked if abs(score[0].mean - best) <= margin]


def _span(scores: list[_Score]) -> str:
    low, high = (number(pick(spread.mean for spread, _ in scores)) for pick in (min, max))
    return low if low == high else f"{low} to {high}"


def _standing(scores: list[_Score], names: list[str], chance: float | None, called: str = "chance") -> str:
    """How these scores compare, as the end of a sentence."""
    leaders, metric = _leaders(scores, chance), scores[0][1].metric_name
    is_hopeless = all(cell.is_near_chance(spread.mean, chance) for spread, cell in scores)
    better = f"clearly better than {called} ({number(chance or 0)})"
    if len(scores) == 1:
        return f"the {metric} is {scores[0][0]}" + (f", which is not {better}." if is_hopeless else ".")
    if is_hopeless:
        return f"no setup is {better}: the {metric} is {_span(scores)}."
    if len(leaders) == len(scores):
        return (
            f"{'both' if len(scores) == 2 else f'all {len(scores)}'} setups tie, and the {metric} is {_span(scores)}."
        )
    which = listed([cell for _, cell in leaders], names)
    if len(leaders) > 1:
        return f"{len(leaders)} of {len(scores)} setups tie for the best {metric}, {_span(leaders)} ({which})."
    return f"the best mean {metric} is {leaders[0][0]} ({which})."


def _about_whole_rows(cells: list[Cell], names: list[str]) -> Iterator[str]:
    """Accuracies of elements that tie can hide many wrong rows."""
    leaders = _leaders([(cell.score, cell) for cell in cells], cells[0].chance)
    exact = [(spread, cell) for _, cell in leaders if cell.sign > 0 and (spread := cell.spread("test/exact_match"))]
    if exact and len(best := _leaders(exact, None)) < len(exact):
        which = listed([cell for _, cell in best], names)
        yield f"Their shares of wholly right rows differ, from {_span(exact)} (highest: {which})."


def _about_length(cells: list[Cell], names: list[str]) -> Iterator[str]:
    longest = longest_length(cells)
    scores = [(spread, cell) for cell in cells if (spread := cell.at_length(longest))]
    if scores:
        cell = scores[0][1]
        chance, called = cell.chance_at(longest), "chance"
        if chance is None and cell.sign > 0:
            chance, called = cell.chance, "chance at the training length"
        yield f"At length {longest}, {_standing(scores, names, chance, called)}"
    if longest and (absent := [cell for cell in cells if not cell.at_length(longest)]):
        yield f"These have no score at length {longest}: {listed(absent, names)}."


def _about_ceilings(cells: list[Cell], names: list[str]) -> Iterator[str]:
    targets = "test rows" if cells[0].objective.symmetry == "invariant" else "elements of the test rows"
    if (limit := min(cell.ceiling_seeing_all for cell in cells)) < 1 - _margin(cells[0].chance):
        yield f"Some test rows are encoded alike yet differ in label, so no setup can pass {number(limit)}."
    for cap in sorted({cell.cap for cell in cells if cell.cap is not None}):
        those = [cell for cell in cells if cell.cap == cap]
        if built := [cell for cell in those if cell.all_have("architectural")]:
            yield (
                f"With {listed(built, names)}, the architecture is blind to reorderings and cannot tell apart "
                f"some {targets} whose labels differ, so no training can lift accuracy above {number(cap)}."
            )
        if trained := [cell for cell in those if cell not in built]:
            yield (
                f"With {listed(trained, names)}, the trained weights ignore reorderings and cannot tell apart some "
                f"{targets} whose labels differ, which caps them at {number(cap)}; the architecture was not shown "
                "to be blind."
            )


def _about_other_ceilings(cells: list[Cell], names: list[str]) -> Iterator[str]:
    margin = _margin(cells[0].chance)
    reached = [
        cell
        for cell in cells
        if not cell.cap and cell.ceiling is not None and cell.ceiling < min(1 - margin, cell.score.mean + margin)
    ]
    if reached:
        yield f"These tie with their ceiling, so training has little left to give: {listed(reached, names)}."


def _about_chosen_metrics(cells: list[Cell], names: list[str]) -> Iterator[str]:
    for metric in {each.heading: each for cell in cells for each in cell.chosen_metrics.values()}.values():
        scores = [(spread, cell) for cell in cells if (spread := cell.spread(f"test/{metric.name}"))]
        if len(scores) > 1 and metric.higher_is_better is not None:
            best = max(scores, key=lambda score: metric.sign * score[0].mean)[0]
            leaders = [cell for spread, cell in scores if number(spread.mean) == number(best.mean)]
            which = "all setups" if len(leaders) == len(cells) else listed(leaders, names)
            chance = "" if metric.chance is None else f", and chance is {number(metric.chance)}"
            yield f"By {metric.name} ({metric.direction}) the best mean is {number(best.mean)} ({which}){chance}."


def answer_on(title: str, cells: list[Cell]) -> str:
    """How the cells of one test set stand, also at its greatest length."""
    names, scores = varying(cells), [(cell.score, cell) for cell in cells]
    return " ".join(
        [
            f"On {title}, {_standing(scores, names, cells[0].chance)}",
            *_about_whole_rows(cells, names),
            *_about_length(cells, names),
        ]
    )


def further_findings(cells: list[Cell]) -> Iterator[str]:
    names, scores = varying(cells), [(cell.score, cell) for cell in cells]
    yield from _about_chosen_metrics(cells, names)
    if cells[0].objective.has_ceiling:
        yield from _about_ceilings(cells, names)
        yield from _about_other_ceilings(cells, names)
    caps = [cell.cap for cell in cells if cell.cap is not None]
    hiding = [
        cell
        for spread, cell in _leaders(scores, cells[0].chance)
        if caps
        and spread.mean > max(caps)
        and not cell.is_near_chance(spread.mean, cell.chance)
        and set(cell.groups) == {"reversal"}
    ]
    if hiding:
        yield f"These are among the best, yet cannot tell a row from its reversal: {listed(hiding, names)}."
    stuck = [
        cell
        for spread, cell in scores
        if cell.is_near_chance(spread.mean, cell.chance)
        and (cell.informative_ceiling == cell.ceiling_seeing_all or set(cell.groups) == {"trivial"})
    ]
    if stuck:
        yield f"These are near chance or worse, and blindness to order does not explain it: {listed(stuck, names)}."


def findings(cells: list[Cell], failed: list[Run]) -> list[str]:
    """One paragraph for each test set, since scores on different rows cannot be ranked."""
    paragraphs = [
        " ".join([answer_on(title, group), *further_findings(group)]) for title, group in by_test_set(cells).items()
    ]
    if paragraphs and failed:
        count = "One run failed and is" if len(failed) == 1 else f"{len(failed)} runs failed and are"
        paragraphs.append(f"{count} left out of all this, so a setup may be missing or have fewer seeds.")
    return paragraphs
