"""The rows that a run is inspected on: its own test rows, those of a file, or else random ones."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from permlab.data.encoding import batch_of
from permlab.data.formats.decoding import read_text
from permlab.data.new_file import read_like, targets_for_run
from permlab.data.rows import Rows
from permlab.data.table import FileError
from permlab.data.tasks.next_character import ids_of_text, windows_of_text
from permlab.data.tasks.protocol import Coding
from permlab.errors import SettingError
from permlab.inspection.spelling import Spelling
from permlab.job.rescoring import readable_data
from permlab.runs.folder import RunFolder
from permlab.runs.plan import Plan
from permlab.spec import Batch

_MOST_ROWS, _MOST_ELEMENTS, _FEWEST_ROWS = 4000, 60_000, 4  # of one set


class RowSet(NamedTuple):
    name: str
    batches: list[Batch]
    numbers: np.ndarray  # of their rows, among the `total`
    total: int
    places: list[str]  # what each of their rows is called
    has_labels: bool = True


@dataclass
class Source:
    sets: list[RowSet]
    spelling: Spelling
    notes: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)  # what must be read before the figures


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


def own_rows(run: RunFolder, plan: Plan, coding: Coding) -> Source:
    """Its test rows, and those of each further length."""
    data = readable_data(run, plan, coding)
    further = [set_of(f"length {length}", batches) for length, batches in sorted(data.splits.lengths.items())]
    return Source(
        [set_of("the test rows", data.splits.test), *further], Spelling.of(coding.spec, coding.encoding, data.task)
    )


def rows_of_file(coding: Coding, file: Path, settings: dict[str, Any]) -> Source:
    spec, encoding = coding.spec, coding.encoding
    if "characters" in encoding:
        if settings.keys() - {"encoding"}:
            raise SettingError("A model of text takes its file as it is: of the task.* settings, give only encoding.")
        text, notes = read_text(file, **settings)
        if len(text) < 2:
            raise SettingError(f"{file} has fewer than two characters: give more text.")
        ids = ids_of_text(text, encoding["characters"])
        windows = windows_of_text(ids, spec.max_length, _MOST_ROWS)
        share = float((ids == 0).double().mean())
        cautions = [f"Characters that training lacks, and that share one id: {share:.1%}."] * bool(share)
        return Source([set_of(file.name, [windows])], Spelling.of(spec, encoding), notes, cautions)

    try:
        found, cautions = read_like(encoding, spec, file, settings, with_labels=True), []
    except FileError as error:  # such as a file of blank tags, or of just one window
        found = read_like(encoding, spec, file, settings)
        cautions = [f"The file is read as permlab predict reads it, since it gives no labels. {error}"]
    rows, spelling = Rows.joined(found.lots), Spelling.of(spec, encoding)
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
    pieces = rows.by_length(_affordable(rows.lengths))
    chosen, batches = np.concatenate(pieces), [batch_of(rows, piece) for piece in pieces]
    row_set = RowSet(file.name, batches, chosen, len(rows), list(map(rows.lines.place, chosen)), has_labels)
    return Source([row_set], spelling, found.account.notes, cautions)
