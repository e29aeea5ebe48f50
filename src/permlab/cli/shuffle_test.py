"""`permlab audit RUN_FOLDER --data FILE`: the shuffle test of a trained run on the rows of a file."""

import json
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from permlab.cli.options import best_run, output_file
from permlab.cli.predict import encoding_of, outputs_for_rows, reading_settings
from permlab.data.new_file import read_like, targets_for_run
from permlab.data.row_ids import RowIds
from permlab.data.rows import Rows
from permlab.errors import PredictError, SettingError
from permlab.runs.folder import StoredRun
from permlab.settings import user_path
from permlab.symmetry.adapters import RunAdapter
from permlab.symmetry.shuffle.result import ShuffleTest
from permlab.symmetry.shuffle.shuffling import shuffle_test
from permlab.training.leakage import find_unseen_rows
from permlab.training.loading import trained_model
from permlab.training.trust import Trust


def run(options: Namespace, trust: Trust, test_options: dict[str, Any]) -> None:
    stored = best_run(user_path(options.target))
    page = options.output and output_file(options.output, stored, options.data, trust.config_dir)
    with redirect_stdout(sys.stderr):  # a plug-in may print
        test = _shuffle_file(stored, options.data, options.overrides, trust, test_options)
    print(json.dumps(test.to_dict(), indent=1) if options.json else test)
    if page:
        print(f"Page: {test.save(page.path)}", file=sys.stderr)


def _shuffle_file(
    run: StoredRun, file: Path, overrides: list[str], trust: Trust, options: dict[str, Any]
) -> ShuffleTest:
    """Run the shuffle test on the file's rows. In the result, a flip's `row` is its line number in the file."""
    settings = reading_settings(overrides)
    model = trained_model(run, trust)
    encoding = encoding_of(run)
    if model.spec.per_element:
        raise SettingError(
            "--data needs a run that gives one answer for each row, but this one "
            "answers for each element. Audit it without --data."
        )
    found = read_like(encoding, model.spec, file, settings, with_labels=True)
    print(*found.log.notes, sep="\n", file=sys.stderr)
    rows = found.rows
    notes = [f"Rows are numbered by their {rows.lines.unit} in {file.name}."]
    cautions: list[str] = []
    if found.row_ids and len(rows.targets):
        rows, cautions = _rows_to_score(run, file, rows, found.row_ids)
    else:
        notes.append("The file has no labels, so only changes of the answer are counted.")
    labels = _labels(rows, encoding["classes"]) if len(rows.targets) else None
    if labels is None and "metric" in options:
        raise SettingError(" ".join([*cautions, "--metric needs labelled rows that the run has not seen."]))
    groups = rows.groups if len(rows.groups) else rows.origins
    try:
        test = shuffle_test(RunAdapter(model, encoding), rows, labels, groups=groups, **options)
    except PredictError:
        outputs_for_rows(model, rows)  # raises an error that names the line, if the model cannot take some row
        raise
    flips = [replace(flip, row=int(rows.lines.numbers[flip.row])) for flip in test.flips]
    return replace(
        test, model=run.path.name, reading="", caution=" ".join(cautions), flips=flips, notes=notes + test.notes
    )


def _rows_to_score(run: StoredRun, file: Path, rows: Rows, ids: RowIds) -> tuple[Rows, list[str]]:
    """Return the rows that the run has not seen, and the cautions to show with the result.

    If the run has seen every row, all rows are returned without their labels, so that no score is computed.
    """
    is_new, cautions = find_unseen_rows(run, file, ids)
    if is_new.all():
        return rows, cautions
    if not is_new.any():
        no_score = f"No row of {file.name} is known to be new to the run, so there is no score."
        return replace(rows, targets=np.empty(0)), [*cautions, no_score]
    left_out = (
        f"The run was trained or validated on {(~is_new).sum():,} of the {len(rows):,} rows of {file.name}, so those "
        "are left out."
    )
    return rows.take(np.flatnonzero(is_new)), [*cautions, left_out]


def _labels(rows: Rows, classes: list[str] | None) -> np.ndarray:
    """Return the rows' labels, spelled as the run's classes are, or their regression targets."""
    if classes is None:
        return rows.targets
    targets, unknown = targets_for_run(rows, classes)
    if unknown:
        listed = ", ".join(unknown[:5])
        print(f"The run was not trained on these labels, so their rows count as wrong: {listed}.", file=sys.stderr)
    return np.array(classes + unknown)[targets]
