"""`permlab predict`."""

import io
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from permlab.cli.options import best_run, given, trust_of
from permlab.cli.outputs import output_file
from permlab.cli.text_sampling import generate_text
from permlab.data.encoding import batch_of
from permlab.data.files.cells import text_of
from permlab.data.files.examples import PAIR_LABELS
from permlab.data.files.formats.decoding import read_text
from permlab.data.files.frames import Column, source_of
from permlab.data.files.lists import tagged_items
from permlab.data.files.new_file import NewFile, read_like
from permlab.data.rows import Rows
from permlab.errors import PermlabError, SettingError, TooLongError, describe
from permlab.nn import Predictor
from permlab.report.spreadsheets import write_csv
from permlab.runs.folder import StoredRun
from permlab.scoring.metrics import TOP
from permlab.training.loading import trained_model

_COLUMN_SETTINGS = ("input", "static", "sheet", "sequence", "time")
_FORMAT_SETTINGS = ("header", "encoding", "delimiter", "decimal", "time_format", "ties", "dates", "missing", "channels")
_SETTINGS = [f"task.{name}" for name in (*_COLUMN_SETTINGS, *_FORMAT_SETTINGS)]
_USUAL_SAMPLING: dict[str, Any] = {"length": 500, "temperature": 1.0, "seed": 0}


def run(options: Namespace) -> None:
    trust = trust_of(options)
    stored = best_run(options.folder)
    sampling = given(options, *_USUAL_SAMPLING)
    destination = options.output and output_file(options.output, stored, options.file, trust.config_dir)
    settings = reading_settings(options.overrides)
    with redirect_stdout(sys.stderr):  # a plug-in may print
        text = _predict(trained_model(stored, trust), encoding_of(stored), options.file, settings, sampling)
    if destination:
        destination.write(text)
    elif hasattr(sys.stdout, "buffer"):  # UTF-8 whatever the locale
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
    else:
        print(text, end="")


def _predict(
    model: Predictor, encoding: dict[str, Any], file: Path | None, settings: dict[str, Any], sampling: dict[str, Any]
) -> str:
    if "characters" not in encoding:
        if sampling or not file:
            raise SettingError("Name the file to label. --length, --temperature and --seed are for a model of text.")
        return _labels(model, encoding, file, settings)
    if settings.keys() - {"encoding"}:
        raise SettingError("A model of text takes its prompt as it is: of the task.* settings, give only encoding.")
    prompt = read_text(file, **settings)[0] if file else ""
    return generate_text(model, encoding["characters"], prompt, **_USUAL_SAMPLING | sampling) + "\n"


def encoding_of(run: StoredRun) -> dict[str, Any]:
    if not run.encoding:
        raise PermlabError(f"The run in {run.path} was not trained on a file: use permlab.load in Python for it.")
    return run.encoding


def _labels(model: Predictor, encoding: dict[str, Any], file: Path, settings: dict[str, Any]) -> str:
    found = read_like(encoding, model.spec, file, settings)
    print(*found.account.notes, sep="\n", file=sys.stderr)
    text = io.StringIO()
    write_csv(text, _csv_rows(found, outputs_for_rows(model, found.rows), encoding["classes"], model.spec.ranking))
    return text.getvalue()


def reading_settings(overrides: list[str]) -> dict[str, Any]:
    """The task.* settings that say how to read a new file, without their prefix."""
    settings = {}
    for override in overrides:
        name, _, text = override.partition("=")
        if name not in _SETTINGS or not text:
            raise SettingError(f"{override} is not allowed here: set any of {', '.join(_SETTINGS)}.")
        from permlab.sweep.overrides import name_and_value  # Hydra is imported only if there is a setting

        settings[name.removeprefix("task.")] = name_and_value(override)[1]
    return settings


@torch.no_grad()
def outputs_for_rows(model: Predictor, rows: Rows) -> torch.Tensor:
    """The outputs for each row or element. For a ranking: the top 10 items' ids, and then their probabilities."""
    count = len(rows)
    owners = rows.owner if model.spec.per_element else np.arange(count)
    outputs = torch.empty(len(owners), 2 * TOP if model.spec.ranking else model.spec.outputs, dtype=torch.float64)
    rows = replace(rows, targets=owners.searchsorted(range(count)))  # as each row's offset in `outputs`
    for piece in reversed(rows.by_length(np.arange(count))):  # a row that is too long should fail at once
        try:
            for part in batch_of(rows, piece).passes():
                found = model(part.inputs, part.valid).double()
                if model.spec.per_element:
                    outputs[(part.target[:, None] + torch.arange(found.shape[1]))[part.valid]] = found[part.valid]
                elif model.spec.ranking:
                    outputs[part.target] = torch.cat(found.softmax(1).topk(TOP)[::-1], 1)
                else:
                    outputs[part.target] = found
        except Exception as error:
            length = rows.lengths[piece[-1]]
            if isinstance(error, TooLongError) or length > model.spec.max_length:
                raise rows.lines.error(
                    piece[-1],
                    f"its {length} elements are more than this model takes "
                    f"({describe(error).partition(': raise')[0]}). "
                    "Shorten it, or train again with a larger pe.max_positions or a PE without a table.",
                ) from error
            raise
    if not (is_finite := outputs.isfinite().all(1).numpy()).all():
        problem = "the model's output is not finite. Check that row for values far outside the training data."
        raise rows.lines.error(owners[is_finite.argmin()], problem)
    return outputs


def _heading(column: Column) -> str:
    return column if isinstance(column, str) else f"column {column}"


def _id_columns(found: NewFile) -> dict[str, list[Any]]:
    """The columns that say which example or element a line of the output is for."""
    frame, roles, rows = found.frame, found.schema.roles, found.rows
    keys: dict[str, list[Any]] = {}
    if found.schema.is_long:
        names = [name if isinstance(name, tuple) else (name,) for name in rows.names]
        keys = dict(zip(map(_heading, roles.sequence), map(list, zip(*names, strict=True)), strict=False))
    else:
        keys[rows.lines.unit] = rows.lines.numbers.tolist()
        if (row_names := source_of(frame).row_names) is not None:
            keys[_heading(row_names)] = rows.names.tolist()
    if found.schema.is_pair and len(rows.targets):
        keys["column"] = [roles.input[PAIR_LABELS.index(label)] for label in rows.targets]
    if not found.schema.layout.tagged:
        return keys
    keys = {name: [values[row] for row in rows.owner.tolist()] for name, values in keys.items()}
    keys["element"] = (rows.place + 1).tolist()
    if sum(rows.widths) - len(roles.static) == len(roles.input):
        cells = zip(map(tagged_items, frame[roles.input[0]]), rows.lengths, strict=True)
        keys["input"] = [text_of(item) for items, length in cells for item in items[:length]]
    return keys


def _csv_rows(
    found: NewFile, outputs: torch.Tensor, classes: list[str] | None, is_ranking: bool
) -> Iterator[list[Any]]:
    """The header, and a line for each example or element. The two of a pair follow each other."""
    rows, keys = found.rows, _id_columns(found)
    ranks = range(1, 1 + TOP) if is_ranking else []
    forecast_times = [pd.Index(rows.moments.tolist()).astype(str)] if len(rows.moments) else []
    time_heading = " ".join(map(_heading, found.schema.roles.time))
    yield [
        *keys,
        "label",
        *(f"item {rank}" for rank in ranks[1:]),
        *(f"p({each})" for each in ranks or classes or []),
        *[time_heading] * len(forecast_times),
    ]
    values = (outputs.softmax(1) if classes and not is_ranking else outputs).tolist()
    for line in np.argsort(rows.owner if found.schema.layout.tagged else rows.origins, kind="stable").tolist():
        cells = values[line]
        if classes:
            best, probabilities = (cells[:TOP], cells[TOP:]) if is_ranking else ([np.argmax(cells)], cells)
            cells = [*(classes[int(each)] for each in best), *(float(f"{each:.7g}") for each in probabilities)]
        yield [*(column[line] for column in keys.values()), *cells, *(times[line] for times in forecast_times)]
