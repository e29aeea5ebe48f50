"""`permlab audit RUN_FOLDER --data FILE`."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from permlab.commands.predict import encoding_of, outputs_for, reading_settings
from permlab.data.encoding import batch_of
from permlab.data.files.examples import Examples
from permlab.data.files.summary import describe_table
from permlab.data.files.unlabelled import read_with_labels
from permlab.data.sequences import Sequences
from permlab.errors import SettingError
from permlab.job.loading import load
from permlab.nn import Predictor
from permlab.reliance.outcome import ShuffleTest
from permlab.reliance.shuffling import shuffle_test


def shuffle_file(
    folder: Path, file: Path, overrides: list[str], config_dir: Path | None, options: dict[str, Any]
) -> ShuffleTest:
    """A flip's `row` is its line in the file."""
    settings, model, encoding = reading_settings(overrides), load(folder, config_dir=config_dir), encoding_of(folder)
    if model.spec.per_element:
        raise SettingError("--data is for a run with one answer for each row. Audit this one without it.")
    found = read_with_labels(encoding, model.spec, file, settings)
    print(*describe_table(found.table), sep="\n", file=sys.stderr)
    sequences = Sequences.joined([examples.sequences for examples in found.lots])
    lines = np.concatenate([examples.table.lines for examples in found.lots])
    test = shuffle_test(
        partial(_outputs, model, sequences, found.lots),
        [list(range(start, start + size)) for start, size in zip(sequences.starts, sequences.lengths, strict=True)],
        found.labels,
        groups=found.groups,
        pad=None,
        classes=encoding["classes"],
        regression=model.spec.regression,
        **options,
    )
    fields = None if model.spec.features else [["(unknown)", *field] for field in encoding["vocabulary"]]
    readable = partial(_readable, sequences, fields)
    flips = [
        replace(flip, row=int(lines[flip.row]), original=readable(flip.original), reordered=readable(flip.reordered))
        for flip in test.flips
    ]
    notes = [
        f"A row's number is its {found.table.unit} in {file.name}. Rows that the run was trained on flatter its score."
    ]
    if found.labels is None:
        notes.append("The file has no labels, so only changes of the answer are counted.")
    return replace(test, reading="", flips=flips, notes=notes + test.notes)


def _outputs(model: Predictor, sequences: Sequences, lots: list[Examples], rows: list[list[int]]) -> torch.Tensor:
    """Here and below, a row lists the places of its elements among those of all `sequences`."""
    chosen = Sequences(sequences.elements[np.concatenate(rows)], np.array(list(map(len, rows))))
    batch = batch_of(chosen, np.arange(len(rows)), np.zeros(len(rows)))
    try:
        outputs = torch.cat([model(part.inputs, part.valid) for part in batch.passes()])
    except Exception:
        _blame_a_row(model, lots)
        raise
    if not outputs.isfinite().all():
        _blame_a_row(model, lots)
    return outputs


def _blame_a_row(model: Predictor, lots: list[Examples]) -> None:
    """Raise an error with the line of a row that the model cannot take, if there is one."""
    for examples in lots:
        outputs_for(model, examples.table, examples.sequences)


def _readable(sequences: Sequences, fields: list[list[str]] | None, row: list[int]) -> list[Any]:
    """`fields` holds the tokens by their ids, unless the elements are numbers."""
    elements = sequences.elements[row].tolist()
    if fields:
        elements = [[field[id_] for field, id_ in zip(fields, element, strict=True)] for element in elements]
    return [element[0] if len(element) == 1 else element for element in elements]
