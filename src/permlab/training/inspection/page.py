"""Build the page of `permlab inspect` from a run's folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from permlab.errors import PermlabError, describe
from permlab.nn import Predictor
from permlab.phrases import counted
from permlab.report.drawing import styled
from permlab.report.pages import render
from permlab.report.table import Table, number
from permlab.runs.folder import StoredRun
from permlab.training.dry_run import is_about_length
from permlab.training.inspection.figures import error_by_position, error_by_row_size, pe_by_distance
from permlab.training.inspection.rows import InspectedData, own_rows, rows_of_file
from permlab.training.inspection.scoring import ScoredRows
from permlab.training.inspection.viewer import MAX_TRACED, RowViewer, trace_of
from permlab.training.loading import trained_model
from permlab.training.process import preserving_global_state
from permlab.training.rescoring import reproduces_stored_scores
from permlab.training.tracing import Trace
from permlab.training.trust import Trust, targets_in

# The viewer offers about this many rows, from at most this many sets.
_EXAMPLES = 12
_MIN_EXAMPLES_PER_SET = 4
_MAX_SETS = 6
_MAX_WEIGHTS = 1_100_000  # in all attention maps together, which then take 3 MB
_MAX_SIDE = 128  # queries or keys in one map
_NOT_THE_TEST_ROWS = (
    "The run's stored scores could not be reproduced, so these may not be its test rows. Its data or its code may have "
    "changed. To get a score, name a file after the run's folder."
)


def inspection_page(
    run: StoredRun, file: Path | None, settings: dict[str, Any], lengths: list[int] | None, trust: Trust
) -> str:
    """Return the HTML of a page about a trained run.

    Args:
        run: The run.
        file: A file of rows to show. By default the page shows the run's own test rows.
        settings: How to read that file.
        lengths: Without a file, the test lengths to show in place of the run's task.test_lengths.
        trust: Which of the run's plug-ins may be imported.
    """
    if file is None:
        trust.check(run.path, targets_in(run.plan.config, "model", "task"))
    predictor = trained_model(run, trust)
    with preserving_global_state(), trust.importing(run):
        data = rows_of_file(run, predictor, file, settings) if file else own_rows(run, predictor, lengths)
        all_sets, warnings = _scored(run, predictor, data)
        evenly_spaced = np.linspace(0, len(all_sets) - 1, _MAX_SETS).round().astype(int)
        sets = [all_sets[index] for index in np.unique(evenly_spaced)]
        with_scores = [each for each in all_sets if each.weights.any() and each.rows.is_held_out]

        longest = max(all_sets, key=lambda each: each.lengths.max())
        trace = trace_of(predictor, longest.row(int(longest.lengths.argmax())))
        has_further_lengths = not file and len(data.sets) > 1
        training_length = predictor.spec.max_length if has_further_lengths else 0
        with styled():
            error_pictures = [
                *error_by_position([each for each in sets if each in with_scores], training_length),
                *error_by_row_size(with_scores, training_length),
            ]
            pe_pictures = list(pe_by_distance(trace, training_length if training_length <= MAX_TRACED else 0))

        per_set = max(_MIN_EXAMPLES_PER_SET, _EXAMPLES // len(sets))
        examples = [(each, index) for each in reversed(sets) for index in each.examples(per_set)]
        viewer = RowViewer(predictor, run.encoding, data, _side_of_maps(examples, trace))
        rows = [viewer.describe(*example) for example in examples]

    first = sets[0]
    return render(
        "inspection.html",
        run=run.path.resolve().name,
        result=run.result,
        warnings=warnings,
        answer=" ".join(map(_sentence, dict.fromkeys([first, sets[-1]]))),
        table=Table(list(map(_table_row, with_scores)), []),
        error_pictures=error_pictures,
        pe_pictures=pe_pictures,
        viewer={
            "rows": rows,
            "kinds": ["better half", "worse half"] if first.is_graded else ["right", "wrong"],
            "longest": MAX_TRACED,
        },
        meaning=first.objective.meaning,
        limits=list(_limits(predictor, trace, bool(pe_pictures), len(all_sets) - len(sets))),
        notes=data.notes,
    )


def _scored(run: StoredRun, predictor: Predictor, data: InspectedData) -> tuple[list[ScoredRows], list[str]]:
    """Score each set that the model can take. Also return the page's warnings."""
    sets = []
    warnings = [*data.warnings, *(note for note in data.notes if note.startswith("Warning"))]
    for rows in data.sets:
        try:
            sets.append(ScoredRows(predictor, rows))
        except Exception as error:
            if not (isinstance(error, PermlabError) or is_about_length(error)):
                raise
            warnings.append(f"The model cannot take {rows.name}. {describe(error)}")
    if not sets:
        raise PermlabError(warnings[-1])

    test_rows = sets[0].rows
    needs_check = data.must_match_stored_scores and test_rows is data.sets[0]
    scores = sets[0].results.score.numpy()
    if needs_check and not reproduces_stored_scores(run, scores, test_rows.indices, test_rows.total):
        for rows in data.sets:
            rows.is_held_out = False
        warnings.append(_NOT_THE_TEST_ROWS)
    return sets, warnings


def _side_of_maps(examples: list[tuple[ScoredRows, int]], trace: Trace) -> int:
    """Return the most queries or keys that a map can have if the page is to stay small."""
    maps_per_row = 2 * sum(len(call.weights) for call in trace.calls)  # each head, for the row and its shuffle
    lengths = [scored.lengths[index] for scored, index in examples]
    side = _MAX_SIDE
    while side > 1 and maps_per_row * sum(min(length, side) ** 2 for length in lengths) > _MAX_WEIGHTS:
        side -= 1
    return side


def _score(scored: ScoredRows) -> str:
    return number(np.average(scored.scores, weights=scored.weights))


def _sentence(scored: ScoredRows) -> str:
    name = scored.rows.name
    if not scored.weights.any():
        return f"There are no labels for {name}, so no answer is marked right or wrong."
    if not scored.rows.is_held_out:
        return f"There is no score for {name}, because it would not be a fair test. You can look at single rows below."
    rows = counted(len(scored.lengths), "row")
    count = f"over {rows}" if scored.is_graded else f"with an error in {scored.is_wrong.sum():,} of {rows}"
    return f"On {name}, the {scored.objective.title} is {_score(scored)}, {count}."


def _table_row(scored: ScoredRows) -> dict[str, str]:
    count = len(scored.lengths)
    total = scored.rows.total
    shortest = scored.lengths.min()
    longest = scored.lengths.max()
    row = {
        "set": scored.rows.name,
        "rows": f"{count:,}" if count == total else f"a random {count:,} of {total:,}",
        "elements": f"{longest:,}" if shortest == longest else f"{shortest:,} to {longest:,}",
        scored.objective.title: _score(scored),
    }
    if not scored.is_graded:
        row["wrong rows"] = f"{scored.is_wrong.sum():,}"
        if scored.spec.per_element and scored.is_wrong.any():
            row["median position of the first error"] = f"{np.median(scored.first_errors()):g}"
    return row


def _limits(predictor: Predictor, trace: Trace, shows_pe: bool, omitted_sets: int) -> Iterator[str]:
    """Yield the sentences about what the page leaves out, or what could be misread."""
    if not trace.calls:
        yield (
            "No attention was found. This page reads it from permlab.nn.Attention and torch.nn.MultiheadAttention, on "
            f"rows that can be cut to {MAX_TRACED:,} elements."
        )
    if not shows_pe:
        yield (
            "The PE is not drawn. Either the model has no permlab.nn.PositionalEncoding, or that adds nothing to the "
            "inputs or to the attention scores of equal elements."
        )
    if trace.order is not None:
        yield "This model is a twin, which sorts each row first. Its maps list the elements in that sorted order."
    if predictor.spec.coordinates:
        yield (
            "The number after @ is an element's time or coupled position, and stays where it is when the row is "
            "shuffled. A time counts from the row's start, in units of the median gap in training."
        )
    if predictor.spec.causal:
        yield "These rows contain their own answers, so a shuffled row is not a valid example."
    if omitted_sets:
        yield f"Single rows and errors by position are left out for {counted(omitted_sets, 'length')} in the table."
