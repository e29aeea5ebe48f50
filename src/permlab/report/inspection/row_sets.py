"""The rows that a run is inspected on: its own test rows, those of a file, or else random ones."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from permlab.data import SyntheticTask
from permlab.data.encoding import batch_of
from permlab.data.files.formats.decoding import read_text
from permlab.data.files.new_file import read_like, targets_for_run
from permlab.data.lines import FileError
from permlab.data.seen_rows import MAX_STRAY_SHARE, NOT_CHECKED
from permlab.data.tasks.next_character import ids_of_text, ids_of_windows, windows_of_text
from permlab.data.tasks.protocol import Coding
from permlab.errors import SettingError
from permlab.report.inspection.spelling import Spelling
from permlab.runs.folder import StoredRun
from permlab.runs.plan import Plan
from permlab.spec import Batch
from permlab.training.rescoring import own_data
from permlab.training.row_record import are_new_to

_MOST_ROWS, _MOST_ELEMENTS, _FEWEST_ROWS = 4000, 60_000, 4  # of one set


class RowSet(NamedTuple):
    name: str
    batches: list[Batch]
    numbers: np.ndarray  # of their rows, among the `total`
    total: int
    places: list[str]  # what each of their rows is called
    has_labels: bool = True
    is_held_out: bool = True  # if not, the run may have seen them, and they get no score


@dataclass
class Source:
    sets: list[RowSet]
    spelling: Spelling
    notes: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)  # what must be read before the figures
    must_match_stored_scores: bool = False  # for the first set to be known as the run's own test rows


def _affordable(lengths: np.ndarray) -> np.ndarray:
    """All rows, or a random sample."""
    count = int(np.clip(_MOST_ELEMENTS / lengths.mean(), _FEWEST_ROWS, _MOST_ROWS))
    return np.sort(np.random.default_rng(0).permutation(len(lengths))[:count])


def set_of(name: str, batches: list[Batch], has_labels: bool = True) -> RowSet:
    lengths = torch.cat([batch.valid.sum(1) for batch in batches]).numpy()
    chosen = _affordable(lengths)
    are_chosen = torch.from_numpy(np.isin(np.arange(len(lengths)), chosen)).split([batch.rows for batch in batches])
    kept = [batch.select(own) for batch, own in zip(batches, are_chosen, strict=True) if own.any()]
    return RowSet(name, kept, chosen, len(lengths), [f"row {each + 1}" for each in chosen], has_labels)


def own_rows(run: StoredRun, plan: Plan, coding: Coding) -> Source:
    """Its test rows, and those of each further length."""
    data = own_data(run, plan, coding)
    further = [set_of(f"length {length}", batches) for length, batches in sorted(data.splits.lengths.items())]
    return Source(
        [set_of("the test rows", data.splits.test), *further],
        Spelling.of(coding.spec, coding.encoding, data.task),
        cautions=[note for note in data.splits.notes if note.startswith(NOT_CHECKED)],
        must_match_stored_scores=not isinstance(data.task, SyntheticTask),  # whose rows are never trained on
    )


def rows_of_file(run: StoredRun, coding: Coding, file: Path, settings: dict[str, Any]) -> Source:
    """The rows that the run has not seen, and apart from them, those that it has."""
    spec, encoding = coding.spec, coding.encoding
    if "characters" in encoding:
        return _rows_of_text(run, coding, file, settings)
    try:
        found, cautions = read_like(encoding, spec, file, settings, with_labels=True), []
    except FileError as error:  # such as a file of blank tags, or of just one window
        found = read_like(encoding, spec, file, settings)
        cautions = [f"The file is read as permlab predict reads it, since it gives no labels. {error}"]
    rows, spelling = found.rows, Spelling.of(spec, encoding)
    if not (has_labels := bool(len(rows.targets))):
        rows = replace(rows, targets=np.zeros(len(rows), np.int64))
    elif encoding["classes"]:
        targets, unknown = targets_for_run(rows, encoding["classes"])
        rows, spelling = replace(rows, targets=targets), spelling._replace(classes=[*spelling.classes, *unknown])
        if unknown:
            count = (targets >= spec.outputs).sum()
            cautions.append(
                f"Labels that training lacks, such as {unknown[0]!r}, count as missed: there are {count:,}."
            )
    is_new = np.ones(len(rows), bool)
    if has_labels and found.row_ids:
        is_new, unchecked = are_new_to(run, file, found.row_ids)
        cautions += unchecked
    new_name = file.name if is_new.all() else f"the unseen rows of {file.name}"
    seen_name = f"the {(~is_new).sum():,} rows of {file.name} that the run may have seen"
    sets = []
    for name, are_in_set, is_held_out in ((new_name, is_new, True), (seen_name, ~is_new, False)):
        numbers = np.flatnonzero(are_in_set)
        if len(numbers):
            pieces = rows.by_length(numbers[_affordable(rows.lengths[numbers])])
            chosen = np.concatenate(pieces)
            batches = [batch_of(rows, piece) for piece in pieces]
            places = list(map(rows.lines.place, chosen))
            sets.append(RowSet(name, batches, chosen, len(numbers), places, has_labels, is_held_out))
    return Source(sets, spelling, found.account.notes, cautions)


def _rows_of_text(run: StoredRun, coding: Coding, file: Path, settings: dict[str, Any]) -> Source:
    if settings.keys() - {"encoding"}:
        raise SettingError("A model of text takes its file as it is: of the task.* settings, give only encoding.")
    text, notes = read_text(file, **settings)
    if len(text) < 2:
        raise SettingError(f"{file} has fewer than two characters: give more text.")
    length = coding.spec.max_length
    ids = ids_of_text(text, coding.encoding["characters"])
    rows = set_of(file.name, [windows_of_text(ids, length, _MOST_ROWS)])
    is_new, cautions = are_new_to(run, file, ids_of_windows(text, length, _MOST_ROWS))
    if (~is_new).mean() > MAX_STRAY_SHARE:
        rows = rows._replace(is_held_out=False)
        cautions.append(f"The run may have seen about {(~is_new).mean():.0%} of {file.name}.")
    unknown_share = float((ids == 0).double().mean())
    if unknown_share:
        cautions.append(f"Characters that training lacks, and that share one id: {unknown_share:.1%}.")
    return Source([rows], Spelling.of(coding.spec, coding.encoding), notes, cautions)
