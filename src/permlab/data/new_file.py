"""Reading a new file for a trained run, with the schema and the vocabulary that the run has stored."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from permlab.data.encoding import check_time_unit, encoded
from permlab.data.files.cells import normalise_unicode
from permlab.data.files.examples import build_examples
from permlab.data.files.frames import format_columns
from permlab.data.files.reading import read_file
from permlab.data.files.schema import Schema
from permlab.data.lines import FileError, ReadLog
from permlab.data.row_ids import RowIds, ids_of_rows
from permlab.data.rows import Rows
from permlab.spec import UNSCORED, Spec

_MANY_ROWS = 20  # if this many rows have no known token, the file is at fault


class NewFile(NamedTuple):
    """A file that was read for a trained run.

    Attributes:
        frame: The file's cells.
        schema: The run's schema, with the columns as this file has them.
        rows: The examples, encoded for the model.
        log: The notes for the user on how the file was read.
        row_ids: The hashes that identify the examples, or None if they were read without labels.
    """

    frame: pd.DataFrame
    schema: Schema
    rows: Rows
    log: ReadLog
    row_ids: RowIds | None


def read_like(
    encoding: dict[str, Any], spec: Spec, path: Path, given: dict[str, Any], with_labels: bool = False
) -> NewFile:
    """Read a file in the way that a run read its training file.

    Args:
        encoding: The contents of the run's encoding.json.
        spec: The run's spec.
        path: The file.
        given: The user's `task.*` settings, which replace the stored ones.
        with_labels: Whether to read any labels, and to cut sequences into all their prefixes or windows as in training.
    """
    trained = Schema.from_stored(encoding, given)
    roles = trained.roles
    settings = trained.settings
    has_one_input = (len(roles.input) == 1 or trained.is_pair) and settings.input in (None, 0)
    may_be_input_only = has_one_input and not roles.static and not roles.sequence
    frame = read_file(path, settings.read_options._replace(training=trained.shape, may_be_input_only=may_be_input_only))

    log = ReadLog()
    rows, schema = build_examples(frame, trained, log, "inspecting" if with_labels else "predicting")
    unused = frame.columns.drop(schema.roles.used).tolist()
    not_read = f"; not read: {format_columns(unused)}" if unused else ""
    log.add(f"Input: {format_columns(schema.roles.input + schema.roles.static)}{not_read}.")
    row_ids = ids_of_rows(rows, [path], settings) if with_labels else None
    return NewFile(frame, schema, _encode_for_model(rows, encoding, spec, log), log, row_ids)


def targets_for_run(rows: Rows, classes: list[str]) -> tuple[np.ndarray, list[str]]:
    """Return each label's index among a run's `classes`, and the labels that the run lacks.

    Those unknown labels get the indices after the run's last class.
    """
    index_of_class = {form: index for index, name in enumerate(classes) for form in (normalise_unicode(name), name)}
    labels = list(map(str, rows.targets))
    distinct = set(labels) - {""}  # an element with no tag has ""
    indices = {label: index_of_class.get(label, index_of_class.get(normalise_unicode(label))) for label in distinct}
    unknown = sorted(label for label in distinct if indices[label] is None)
    if unknown and len(unknown) == len(distinct):
        raise FileError(f"{rows.lines.source}: its labels, such as {unknown[0]!r}, are none of the run's classes.")
    indices |= {label: index for index, label in enumerate(unknown, len(classes))}
    return np.array([indices.get(label, UNSCORED) for label in labels]), unknown


def _encode_for_model(rows: Rows, encoding: dict[str, Any], spec: Spec, log: ReadLog) -> Rows:
    vocabulary = encoding["vocabulary"] or []
    rows = rows.with_static_columns()
    width = sum(rows.widths)
    trained_width = len(vocabulary) + (spec.features or 0)
    if width != trained_width:
        raise rows.lines.error(0, f"its elements have {width} values, and the model was trained on {trained_width}.")
    result = encoded(rows, vocabulary, np.array(spec.input_mean), with_times=spec.coordinates == "time")
    if encoding["time_kind"] == "numbers":
        check_time_unit(result, np.arange(len(result)), spec.time_unit)

    is_unknown = np.asarray(result.codes) == 0
    if rows.codes is not None and rows.tokens and is_unknown.any():
        example = rows.tokens[rows.codes[is_unknown][0]]
        if is_unknown[:, 0].all() and len(rows) >= _MANY_ROWS:
            raise FileError(
                f"{rows.lines.source}: the model knows no token of the input, such as {example!r}. Spell the tokens "
                "as the training file did, or check task.input."
            )
        log.add(f"Tokens that training lacks: {is_unknown.mean():.1%}, such as {example!r}.")
    return result
