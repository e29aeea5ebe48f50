"""From a run's folder to its page."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from permlab.data.tasks.protocol import Coding
from permlab.errors import PermlabError, SettingError, describe
from permlab.nn import Predictor
from permlab.nn.fixed_places import FixedPlaces
from permlab.phrases import counted, those_that_apply
from permlab.report.drawing import styled
from permlab.report.inspection.inspection_figures import error_by_length, error_by_place, pe_pictures
from permlab.report.inspection.mistakes import Mistakes
from permlab.report.inspection.row_sets import Source, own_rows, rows_of_file, set_of
from permlab.report.inspection.shown_rows import LONGEST_TRACED, RowViewer, row_of, traced
from permlab.report.inspection.spelling import Spelling
from permlab.report.pages import render
from permlab.report.table import number
from permlab.runs.folder import StoredRun
from permlab.scoring.objective import objective_of
from permlab.spec import Batch
from permlab.training.dry_run import is_about_length
from permlab.training.loading import trained_model
from permlab.training.process import preserving_global_state
from permlab.training.random_rows import random_inputs
from permlab.training.rescoring import reproduces_stored_scores
from permlab.training.tracing import Trace
from permlab.training.trust import Trust, targets_in

_ROWS, _MOST_SETS = 12, 6  # that can be picked; a set has at least four rows
_MOST_WEIGHTS, _MOST_SIDE = 1_100_000, 128  # in all maps together, which then take 3 MB; along one map's axis
_OTHER_ROWS = (
    "The run's stored scores do not come out again, so these may not be its test rows. Its data or its code may have "
    "changed. To get a score, name a file after the run's folder."
)


def inspection_page(
    run: StoredRun, file: Path | None, settings: dict[str, Any], lengths: list[int] | None, trust: Trust
) -> str:
    """`settings` say how to read `file`. `lengths` take the place of the run's own task.test_lengths."""
    if file is None:
        trust.check(run.path, targets_in(run.plan.config, "model", "task"))
    predictor = trained_model(run, trust)
    coding = Coding(predictor.spec, run.encoding)
    with preserving_global_state(), trust.importing(run):
        if file is None:
            source = _without_a_file(run, predictor, coding, lengths)
        elif coding.encoding:
            source = rows_of_file(run, coding, file, settings)
        else:
            raise SettingError(f"The run in {run.path} was not trained on a file, so it cannot read one: drop {file}.")

        sets = []
        cautions = [*source.cautions, *(note for note in source.notes if note.startswith("Warning"))]
        for rows in source.sets:
            try:
                sets.append(Mistakes.on(predictor, rows))
            except Exception as error:
                if not (isinstance(error, PermlabError) or is_about_length(error)):
                    raise
                cautions.append(f"Not shown, since the model cannot take them: {rows.name}. {describe(error)}")
        if not sets:
            raise PermlabError(cautions[-1])
        if source.must_match_stored_scores and sets[0].rows is source.sets[0] and not _match_stored(run, sets[0]):
            sets = [replace(each, rows=each.rows._replace(is_held_out=False)) for each in sets]
            cautions.append(_OTHER_ROWS)
        with styled():
            page = _contents(predictor, source.spelling, sets, file is None and len(source.sets) > 1)
    return render(
        "inspection.html", **page, result=run.result, run=run.path.resolve().name, cautions=cautions, notes=source.notes
    )


def _without_a_file(run: StoredRun, predictor: Predictor, coding: Coding, lengths: list[int] | None) -> Source:
    plan = run.plan
    if lengths is not None:
        if "test_lengths" not in plan.config["task"]:
            raise SettingError(f"task.test_lengths is not a setting of the run in {run.path}: give it a file instead.")
        longer = plan.config | {"task": plan.config["task"] | {"test_lengths": lengths}}
        return own_rows(run, replace(plan, config=longer), coding)
    try:
        return own_rows(run, plan, coding)
    except (PermlabError, OSError) as error:
        inputs = random_inputs(predictor.spec, run.result, predictor.spec.max_length)
        inputs = FixedPlaces(predictor).placed(inputs) if predictor.spec.coordinates else inputs
        batch = Batch(
            inputs, torch.ones(inputs.shape[:2], dtype=torch.bool), torch.zeros(len(inputs), dtype=torch.long)
        )
        remedy = " Name a file after the run's folder to see real rows." if coding.encoding else ""
        caution = f"These are random rows, since the run's own could not be read. {describe(error)}{remedy}"
        rows = set_of("the random rows", [batch], has_labels=False)
        return Source([rows], Spelling.of(coding.spec, coding.encoding), cautions=[caution])


def _match_stored(run: StoredRun, test: Mistakes) -> bool:
    assert test.results
    return reproduces_stored_scores(run, test.results.score.numpy(), test.rows.numbers, test.rows.total)


def _contents(predictor: Predictor, spelling: Spelling, every: list[Mistakes], has_lengths: bool) -> dict[str, Any]:
    spec, objective = predictor.spec, objective_of(predictor.spec)
    sets = [every[at] for at in np.unique(np.linspace(0, len(every) - 1, _MOST_SETS).round().astype(int))]
    labelled = [each for each in every if each.results and each.weights.any() and each.rows.is_held_out]
    longest = max(every, key=lambda each: each.lengths.max())
    sample, trained = (
        traced(predictor, row_of(longest, int(longest.lengths.argmax()))),
        spec.max_length if has_lengths else None,
    )

    picks = [(each, index) for each in reversed(sets) for index in each.picks(max(4, _ROWS // len(sets)))]
    heads, picked = sum(len(call.weights) for call in sample.calls), np.array([each.lengths[at] for each, at in picks])
    sides = (
        side for side in range(_MOST_SIDE, 1, -1) if 2 * heads * (picked.clip(max=side) ** 2).sum() <= _MOST_WEIGHTS
    )
    viewer = RowViewer(predictor, spelling, next(sides, 1))
    of_pe = list(pe_pictures(sample, trained if trained and trained <= LONGEST_TRACED else None))
    return {
        "answer": " ".join(_sentence(each) for each in sets[:1] + sets[1:][-1:]),
        "table": _table(labelled),
        "error_pictures": [
            *error_by_place([each for each in sets if each in labelled], trained),
            *error_by_length(labelled, trained),
        ],
        "pe_pictures": of_pe,
        "viewer": {
            "rows": [viewer.shown(*pick) for pick in picks],
            "kinds": ["better half", "worse half"] if sets[0].is_graded else ["right", "wrong"],
            "longest": LONGEST_TRACED,
        },
        "meaning": objective.meaning,
        "limits": _limits(predictor, sample, bool(of_pe), len(every) - len(sets)),
    }


def _score(found: Mistakes) -> str:
    return number(float(np.average(found.scores, weights=found.weights)))


def _sentence(found: Mistakes) -> str:
    name, rows = found.rows.name, counted(len(found.lengths), "row")
    if found.results is None or not found.weights.any():
        return f"There are no labels for {name}, so no answer is marked right or wrong."
    if not found.rows.is_held_out:
        return f"There is no score for {name}, since that would not be a test. You can look at single rows below."
    count = f"over {rows}" if found.is_graded else f"with an error in {found.is_wrong.sum():,} of {rows}"
    return f"On {name}, the {objective_of(found.spec).title} is {_score(found)}, {count}."


def _table(sets: list[Mistakes]) -> list[list[str]]:
    """A line of headings, and one for each set."""
    lines = []
    for each in sets:
        count, total, (shortest, longest) = len(each.lengths), each.rows.total, (each.lengths.min(), each.lengths.max())
        line = {
            "set": each.rows.name,
            "rows": f"{count:,}" if count == total else f"a random {count:,} of {total:,}",
            "elements": f"{longest:,}" if shortest == longest else f"{shortest:,} to {longest:,}",
            objective_of(each.spec).title: _score(each),
        }
        if not each.is_graded:
            line["wrong rows"] = f"{each.is_wrong.sum():,}"
        if each.spec.per_element and not each.is_graded:
            firsts = each.first_errors()
            line["median place of the first error"] = f"{np.median(firsts):g}" if len(firsts) else "-"
        lines.append(line)
    return [list(lines[0]), *(list(line.values()) for line in lines)] if lines else []


def _limits(predictor: Predictor, sample: Trace, shows_pe: bool, further_sets: int) -> list[str]:
    return those_that_apply(
        {
            "Attention: none was seen. This page can read permlab.nn.Attention and torch.nn.MultiheadAttention, on "
            f"rows that can be cut to {LONGEST_TRACED:,} elements.": not sample.calls,
            "The PE by distance: no permlab.nn.PositionalEncoding added anything to the inputs or to the scores of "
            "equal elements. The model has no PE, or one that acts elsewhere.": not shows_pe,
            "This model is a twin, which sorts each row first. Its maps list the elements as it has sorted them.": (
                sample.order is not None
            ),
            "Shuffling moves the elements alone: each place keeps its position, which stands after @. A time "
            "counts from the row's first, in steps of the median gap in training.": (predictor.spec.coordinates),
            "These rows hold their own answers, so a shuffled one is no valid row.": predictor.spec.causal,
            f"Rows, and errors by place, for {counted(further_sets, 'length')} of the table.": further_sets,
        }
    )
