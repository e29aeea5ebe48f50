"""`permlab audit RUN_FOLDER --data FILE`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from permlab.adapters.runs import Run
from permlab.commands.predict import encoding_of, outputs_for, reading_settings
from permlab.data.new_file import read_like, targets_for_run
from permlab.data.rows import Rows
from permlab.errors import PredictError, SettingError
from permlab.job.loading import caution_about, load
from permlab.shuffle.outcome import ShuffleTest
from permlab.shuffle.shuffling import shuffle_test


def shuffle_file(
    folder: Path, file: Path, overrides: list[str], config_dir: Path | None, options: dict[str, Any]
) -> ShuffleTest:
    """A flip's `row` is its line in the file."""
    settings, model, encoding = reading_settings(overrides), load(folder, config_dir=config_dir), encoding_of(folder)
    if model.spec.per_element:
        raise SettingError("--data is for a run with one answer for each row. Audit this one without it.")
    found = read_like(encoding, model.spec, file, settings, with_labels=True)
    print(*found.account.notes, sep="\n", file=sys.stderr)
    rows = Rows.joined(found.lots)
    labels = _labels(rows, encoding["classes"]) if len(rows.targets) else None
    groups = rows.groups if len(rows.groups) else rows.origins
    try:
        test = shuffle_test(Run(model, encoding), rows, labels, groups=groups, **options)
    except PredictError:
        outputs_for(model, rows)  # which names the line of a row that the model cannot take
        raise
    flips = [replace(flip, row=int(rows.lines.numbers[flip.row])) for flip in test.flips]
    notes = [f"A row's number is its {rows.lines.unit} in {file.name}."]
    if labels is None:
        notes.append("The file has no labels, so only changes of the answer are counted.")
    return replace(test, reading="", caution=caution_about(folder, file), flips=flips, notes=notes + test.notes)


def _labels(rows: Rows, classes: list[str] | None) -> np.ndarray:
    """In the spelling of the run's classes."""
    if classes is None:
        return rows.targets
    targets, unknown = targets_for_run(rows, classes)
    if unknown:
        print(f"Labels that training lacks, and that count as missed: {', '.join(unknown[:5])}.", file=sys.stderr)
    return np.array(classes + unknown)[targets]
