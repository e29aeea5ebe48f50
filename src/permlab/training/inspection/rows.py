"""The rows on which a run is inspected: its own test rows, those of a file, or random ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from permlab.data import SyntheticTask
from permlab.data.encoding import batch_of
from permlab.data.files.formats.decoding import read_text
from permlab.data.lines import FileError
from permlab.data.new_file import read_like, targets_for_run
from permlab.data.protocol import Preprocessing
from permlab.data.seen_rows import MAX_STRAY_SHARE, NOT_CHECKED
from permlab.data.tasks.next_character import ids_of_text, ids_of_windows, windows_of_text
from permlab.errors import PermlabError, SettingError, describe
from permlab.nn import Predictor
from permlab.nn.wrappers import FixedCoordinates
from permlab.runs.folder import StoredRun
from permlab.runs.plan import Plan
from permlab.spec import Batch
from permlab.training.leakage import find_unseen_rows
from permlab.training.loading import random_inputs
from permlab.training.rescoring import original_data

# A larger set of rows is sampled down to these limits.
_MAX_ROWS = 4000
_MAX_ELEMENTS = 60_000
_MIN_ROWS = 4


@dataclass
class RowSet:
    """Some rows that are scored together, such as those of one test length."""

    name: str
    batches: list[Batch]
    indices: np.ndarray  # of the rows in `batches`, which may be a sample
    total: int  # the number of rows before sampling
    row_names: list[str]  # such as "line 7"
    has_labels: bool = True
    is_held_out: bool = True  # False if the run may have trained on them, in which case they get no score


class InspectedData(NamedTuple):
    """The sets of rows that a page shows, and what is needed to describe them."""

    sets: list[RowSet]
    warnings: list[str]  # shown above the figures
    notes: Sequence[str] = ()  # on how a file was read
    task: Any = None  # which may name the tokens
    unknown_classes: Sequence[str] = ()  # labels that training lacked, whose ids follow the known ones
    must_match_stored_scores: bool = False  # before the first set counts as the run's own test rows


def own_rows(run: StoredRun, predictor: Predictor, lengths: list[int] | None) -> InspectedData:
    """Return the run's test rows, and rows of each of `lengths`, which default to its task.test_lengths.

    If its data can no longer be read, and no lengths were asked for, return random rows.
    """
    plan = run.plan
    if lengths is not None:
        plan = _with_test_lengths(run, lengths)
    preprocessing = Preprocessing(predictor.spec, run.encoding)
    try:
        data = original_data(run, plan, preprocessing)
    except (PermlabError, OSError) as error:
        if lengths is not None:
            raise
        remedy = " To see real rows, name a file after the run's folder." if run.encoding else ""
        warning = f"These are random rows, because the run's own could not be read. {describe(error)}{remedy}"
        return InspectedData([_random_rows(run, predictor)], [warning])
    splits = data.splits
    further = [_sampled_set(f"length {length}", splits.lengths[length]) for length in sorted(splits.lengths)]
    return InspectedData(
        [_sampled_set("the test rows", splits.test), *further],
        [note for note in splits.notes if note.startswith(NOT_CHECKED)],
        task=data.task,
        must_match_stored_scores=not isinstance(data.task, SyntheticTask),  # whose test rows are never trained on
    )


def _with_test_lengths(run: StoredRun, lengths: list[int]) -> Plan:
    config = run.plan.config
    if "test_lengths" not in config["task"]:
        raise SettingError(f"task.test_lengths is not a setting of the run in {run.path}: give it a file instead.")
    return replace(run.plan, config=config | {"task": config["task"] | {"test_lengths": lengths}})


def _random_rows(run: StoredRun, predictor: Predictor) -> RowSet:
    spec = predictor.spec
    inputs = random_inputs(spec, run.result, spec.max_length)
    if spec.coordinates:
        inputs = FixedCoordinates(predictor).add_coordinates(inputs)
    batch = Batch(inputs, torch.ones(inputs.shape[:2], dtype=torch.bool), torch.zeros(len(inputs)))
    return _sampled_set("the random rows", [batch], has_labels=False)


def rows_of_file(run: StoredRun, predictor: Predictor, file: Path, settings: dict[str, Any]) -> InspectedData:
    """Read a file as the run read its own. Rows that the run may have seen form a separate set, without a score."""
    spec = predictor.spec
    encoding = run.encoding
    if not encoding:
        raise SettingError(f"The run in {run.path} was not trained on a file, so it cannot read one: leave out {file}.")
    if "characters" in encoding:
        return _rows_of_text(run, spec.max_length, file, settings)
    warnings = []
    try:
        found = read_like(encoding, spec, file, settings, with_labels=True)
    except FileError as error:  # such as a file of blank tags, or of just one window
        found = read_like(encoding, spec, file, settings)
        warnings.append(f"The file gives no labels, so it is read as permlab predict reads it. {error}")

    rows = found.rows
    has_labels = bool(len(rows.targets))
    unknown: list[str] = []
    if not has_labels:
        rows = replace(rows, targets=np.zeros(len(rows)))
    elif encoding["classes"]:
        targets, unknown = targets_for_run(rows, encoding["classes"])
        rows = replace(rows, targets=targets)
        if unknown:
            count = (targets >= spec.outputs).sum()
            warnings.append(
                f"Labels that training lacks, such as {unknown[0]!r}, count as missed: there are {count:,}."
            )

    is_new = np.ones(len(rows), bool)
    if has_labels and found.row_ids:
        is_new, unchecked = find_unseen_rows(run, file, found.row_ids)
        warnings += unchecked
    names = {
        True: file.name if is_new.all() else f"the unseen rows of {file.name}",
        False: f"the {(~is_new).sum():,} rows of {file.name} that the run may have seen",
    }
    sets = []
    for is_held_out, name in names.items():
        indices = np.flatnonzero(is_new == is_held_out)
        if len(indices):
            parts = rows.by_length(indices[_sample(rows.lengths[indices])])
            batches = [batch_of(rows, part) for part in parts]
            sampled = np.concatenate(parts)
            row_names = list(map(rows.lines.location, sampled))
            sets.append(RowSet(name, batches, sampled, len(indices), row_names, has_labels, is_held_out))
    return InspectedData(sets, warnings, found.log.notes, unknown_classes=unknown)


def _rows_of_text(run: StoredRun, length: int, file: Path, settings: dict[str, Any]) -> InspectedData:
    """Cut a text into windows for a language model."""
    if settings.keys() - {"encoding"}:
        raise SettingError(
            "A model of text reads its file as plain text: the only setting that applies is task.encoding."
        )
    text, notes = read_text(file, **settings)
    if len(text) < 2:
        raise SettingError(f"{file} has fewer than two characters: give more text.")
    ids = ids_of_text(text, run.encoding["characters"])
    rows = _sampled_set(file.name, [windows_of_text(ids, length, _MAX_ROWS)])
    is_new, warnings = find_unseen_rows(run, file, ids_of_windows(text, length, _MAX_ROWS))
    seen_share = (~is_new).mean()
    if seen_share > MAX_STRAY_SHARE:
        rows.is_held_out = False
        warnings.append(f"The run may have seen about {seen_share:.0%} of {file.name}.")
    unknown_share = (ids == 0).double().mean()
    if unknown_share:
        warnings.append(
            f"{unknown_share:.1%} of the characters did not occur in training, and all look alike to the model."
        )
    return InspectedData([rows], warnings, notes)


def _sample(lengths: np.ndarray) -> np.ndarray:
    """Return the indices of all rows, or of a random sample if there are too many, in ascending order."""
    count = int(np.clip(_MAX_ELEMENTS / lengths.mean(), _MIN_ROWS, _MAX_ROWS))
    return np.sort(np.random.default_rng(0).permutation(len(lengths))[:count])


def lengths_of(batches: list[Batch]) -> np.ndarray:
    """Return the number of real elements in each row."""
    return np.concatenate([batch.valid.sum(1) for batch in batches])


def _sampled_set(name: str, batches: list[Batch], has_labels: bool = True) -> RowSet:
    lengths = lengths_of(batches)
    sampled = _sample(lengths)
    is_sampled = torch.isin(torch.arange(len(lengths)), torch.tensor(sampled))
    masks = is_sampled.split([batch.rows for batch in batches])
    kept = [batch.select(mask) for batch, mask in zip(batches, masks, strict=True) if mask.any()]
    return RowSet(name, kept, sampled, len(lengths), [f"row {index + 1}" for index in sampled], has_labels)
