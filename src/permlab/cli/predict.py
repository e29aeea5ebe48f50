"""`permlab predict`: label the rows of a file with a trained run, or continue a text."""

import io
import math
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from permlab.cli.options import best_run, given, output_file, trust_of
from permlab.data.encoding import batch_of
from permlab.data.files.cells import text_of
from permlab.data.files.examples import PAIR_LABELS
from permlab.data.files.formats.decoding import read_text
from permlab.data.files.frames import Column, info_of
from permlab.data.files.lists import tagged_items
from permlab.data.new_file import NewFile, read_like
from permlab.data.rows import Rows
from permlab.data.tasks.next_character import ids_of_text
from permlab.errors import PermlabError, SettingError, TooLongError, describe
from permlab.nn import Predictor
from permlab.report.table import write_csv
from permlab.runs.folder import StoredRun
from permlab.scoring.metrics import TOP
from permlab.training.loading import trained_model

_COLUMN_SETTINGS = ("input", "static", "sheet", "sequence", "time")
_FORMAT_SETTINGS = ("header", "encoding", "delimiter", "decimal", "time_format", "ties", "dates", "missing", "channels")
_READING_SETTINGS = [f"task.{name}" for name in _COLUMN_SETTINGS + _FORMAT_SETTINGS]


def run(options: Namespace) -> None:
    trust = trust_of(options)
    stored = best_run(options.folder)
    file = options.file
    sampling = given(options, "length", "temperature", "seed")
    destination = options.output and output_file(options.output, stored, file, trust.config_dir)
    settings = reading_settings(options.overrides)
    with redirect_stdout(sys.stderr):  # a plug-in may print, and stdout is for the result alone
        model = trained_model(stored, trust)
        encoding = encoding_of(stored)
        if "characters" in encoding:
            text = _continue_text(model, encoding["characters"], _read_prompt(file, settings), **sampling)
        elif not file or sampling:
            raise SettingError(
                "Name a file to label. --length, --temperature and --seed are only for a language model."
            )
        else:
            text = _label_file(model, encoding, file, settings)

    if destination:
        destination.write(text)
    elif hasattr(sys.stdout, "buffer"):  # write UTF-8 whatever the locale
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
    else:
        print(text, end="")


def encoding_of(run: StoredRun) -> dict[str, Any]:
    """Return the contents of the run's encoding.json. Raise PermlabError if it has none."""
    if not run.encoding:
        raise PermlabError(f"The run in {run.path} was not trained on a file. To use its model, call permlab.load.")
    return run.encoding


def reading_settings(overrides: list[str]) -> dict[str, Any]:
    """Parse the task.* settings that say how to read a new file, and return them without their prefix."""
    settings = {}
    for override in overrides:
        name, _, text = override.partition("=")
        if name not in _READING_SETTINGS or not text:
            raise SettingError(f"{override} is not allowed here: set any of {', '.join(_READING_SETTINGS)}.")
        from permlab.sweep.overrides import name_and_value  # Hydra's parser is slow to import

        _, settings[name.removeprefix("task.")] = name_and_value(override)
    return settings


# Labelling a file


def _label_file(model: Predictor, encoding: dict[str, Any], file: Path, settings: dict[str, Any]) -> str:
    """Return a CSV text with a line for each example, or for each element if the model labels elements."""
    new_file = read_like(encoding, model.spec, file, settings)
    schema = new_file.schema
    rows = new_file.rows
    print(*new_file.log.notes, sep="\n", file=sys.stderr)
    ids = _id_columns(new_file)
    label_headings, label_cells = _label_columns(outputs_for_rows(model, rows), encoding["classes"], model.spec.ranking)
    header = [*ids, *label_headings]
    columns = [*ids.values(), *label_cells]
    if len(rows.label_times):  # the times that a forecast is for
        header.append(" ".join(map(_heading, schema.roles.time)))
        columns.append(pd.Index(rows.label_times.tolist()).astype(str))

    # Lines follow the file's order, so the two examples of a pair are neighbours.
    order = np.argsort(rows.owner if schema.layout.tagged else rows.origins, kind="stable").tolist()
    text = io.StringIO()
    write_csv(text, [header])
    write_csv(text, ([column[line] for column in columns] for line in order))
    return text.getvalue()


@torch.no_grad()
def outputs_for_rows(model: Predictor, rows: Rows) -> torch.Tensor:
    """Return a line of outputs for each row, or for each element if the model labels elements.

    A ranking's line holds the ids of the top 10 items, followed by their probabilities.
    """
    spec = model.spec
    indices = np.arange(len(rows))
    row_of_line = rows.owner if spec.per_element else indices
    outputs = torch.empty(len(row_of_line), 2 * TOP if spec.ranking else spec.outputs, dtype=torch.float64)
    rows = replace(rows, targets=row_of_line.searchsorted(indices))  # so each row carries its first line into a batch
    for bucket in reversed(rows.by_length(indices)):  # the longest first, so that a row that is too long fails at once
        try:
            for inputs, valid, first_lines in batch_of(rows, bucket).passes():
                output = model(inputs, valid).double()
                if spec.per_element:
                    lines = first_lines[:, None] + torch.arange(output.shape[1])
                    outputs[lines[valid]] = output[valid]
                elif spec.ranking:
                    probabilities, items = output.softmax(1).topk(TOP)
                    outputs[first_lines] = torch.cat([items, probabilities], 1)
                else:
                    outputs[first_lines] = output
        except Exception as error:
            longest_row = bucket[-1]
            length = rows.lengths[longest_row]
            if not isinstance(error, TooLongError) and length <= spec.max_length:
                raise
            cause, _, _ = describe(error).partition(": raise")  # without its remedy, which is for training
            raise rows.lines.error(
                longest_row,
                f"its {length} elements are more than this model takes ({cause}). Shorten it, or train again with a "
                "larger pe.max_positions or a PE without a table.",
            ) from error

    is_finite = outputs.isfinite().all(1).numpy()
    if not is_finite.all():
        problem = "the model's output is not finite. Check that row for values far outside the training data."
        raise rows.lines.error(row_of_line[is_finite.argmin()], problem)
    return outputs


def _label_columns(outputs: torch.Tensor, classes: list[str] | None, is_ranking: bool) -> tuple[list[str], list[Any]]:
    """Return the headings and the columns of the predicted labels and their probabilities."""
    if not classes:
        return ["label"], outputs.T.tolist()
    if is_ranking:
        ranks = range(1, 1 + TOP)
        headings = ["label", *(f"item {rank}" for rank in ranks[1:]), *(f"p({rank})" for rank in ranks)]
        predicted, probabilities = outputs.chunk(2, dim=1)
    else:
        headings = ["label", *(f"p({name})" for name in classes)]
        probabilities = outputs.softmax(1)
        predicted = probabilities.argmax(1, keepdim=True)
    labels = [[classes[number] for number in column.tolist()] for column in predicted.long().T]
    rounded = [[float(f"{value:.7g}") for value in column.tolist()] for column in probabilities.T]
    return headings, labels + rounded


def _id_columns(new_file: NewFile) -> dict[str, Any]:
    """Return the columns, by their headings, that say which example or element each line of the output is for."""
    frame, schema, rows, _, _ = new_file
    roles = schema.roles
    columns: dict[str, Any] = {}
    if schema.is_long:  # a sequence spans several lines of the file, and is known by its name
        names = [name if isinstance(name, tuple) else (name,) for name in rows.names]
        columns = dict(zip(map(_heading, roles.sequence), zip(*names, strict=True), strict=False))
    else:
        columns[rows.lines.unit] = rows.lines.numbers.tolist()
        name_column = info_of(frame).row_names
        if name_column is not None:
            columns[_heading(name_column)] = rows.names.tolist()
    if schema.is_pair and len(rows.targets):
        columns["column"] = [roles.input[PAIR_LABELS.index(label)] for label in rows.targets]
    if not schema.layout.tagged:
        return columns

    columns = {heading: [cells[row] for row in rows.owner.tolist()] for heading, cells in columns.items()}
    columns["element"] = (rows.place + 1).tolist()
    has_one_value_per_column = sum(rows.widths) - len(roles.static) == len(roles.input)
    if has_one_value_per_column:
        cells = zip(frame[roles.input[0]], rows.lengths, strict=True)
        columns["input"] = [text_of(item) for cell, length in cells for item in tagged_items(cell)[:length]]
    return columns


def _heading(column: Column) -> str:
    return column if isinstance(column, str) else f"column {column}"


# Continuing a text


def _read_prompt(file: Path | None, settings: dict[str, Any]) -> str:
    if settings.keys() - {"encoding"}:
        raise SettingError("A language model takes its prompt as plain text, so only task.encoding can be set.")
    return read_text(file, **settings)[0] if file else ""


@torch.no_grad()
def _continue_text(
    model: Predictor, characters: str, prompt: str, length: int = 500, temperature: float = 1.0, seed: int = 0
) -> str:
    """Return as much of the prompt's end as the model sees, followed by `length` sampled characters and a newline."""
    if not (0 < length <= 10**6 and 0 <= temperature < math.inf and 0 <= seed < 2**32):
        raise SettingError(
            "--length must be from 1 to 1,000,000, --temperature 0 or more, and --seed from 0 to 2**32 - 1."
        )
    window = model.spec.max_length
    generator = torch.Generator().manual_seed(seed)
    if not prompt:
        prompt = "\n" if "\n" in characters else characters[0]
    text = prompt[-window:]
    ids = ids_of_text(text, characters).tolist()
    for _ in range(length):
        logits = model(torch.tensor([ids[-window:]]))[0, -1, 1:].double()  # id 0 is for unknown characters
        probabilities = ((logits - logits.max()) / max(temperature, 1e-30)).softmax(0)
        index = int(torch.multinomial(probabilities, 1, generator=generator))
        ids.append(index + 1)
        text += characters[index]
    return text + "\n"
