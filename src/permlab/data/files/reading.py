"""Reading files by what they hold, whatever their extensions, and several files as one."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from permlab.data.files.formats.archives import read_archive
from permlab.data.files.formats.conll import is_conll, read_conll
from permlab.data.files.formats.decoding import read_text, start_of, without_packing
from permlab.data.files.formats.delimited import read_delimited
from permlab.data.files.formats.fasta import is_fasta, read_fasta
from permlab.data.files.formats.hints import Hints, Precedent
from permlab.data.files.formats.json_lines import is_json, read_json_lines
from permlab.data.files.formats.memory import MAGIC, read_stored
from permlab.data.files.formats.parquet import read_parquet
from permlab.data.files.formats.ts import DATA_TAG, read_ts
from permlab.data.files.formats.xes import is_xes, read_xes
from permlab.data.files.frames import folded, likely_labels, listing, own_columns, source_of, with_source
from permlab.data.lines import LINES_PER_FILE, ContentError, FileError, check_size, naming_files
from permlab.errors import describe

_SPLIT_WORD = re.compile(r"(?i)(?<![a-z])(train(ing)?|test(ing)?|val(id(ation)?)?|dev)(?![a-z])")
_FILE_NAME = "file name"


def read(path: Path, hints: Hints) -> pd.DataFrame:
    """A file's cells, with its line numbers as the index. `source_of` gives what else the file says."""
    with naming_files([(path, "line")]):
        frame = _read_by_format(path, hints)
        if frame.empty:
            raise ContentError("it has no rows of data: check that it is the right file.")
        check_size(len(frame), frame.size)
    source = source_of(frame)
    source.files = source.files or [(path, source.unit)]
    return frame


def _read_by_format(path: Path, hints: Hints) -> pd.DataFrame:
    start = start_of(path)
    try:
        if start.startswith(MAGIC):
            return read_stored(path)
        if start.startswith((b"PAR1\x15", b"PAR1\x26")):
            return read_parquet(path)
        if start.startswith(b"PK\x03\x04"):
            with naming_files([(path, "row")]):
                return read_archive(path, hints)
    except (ContentError, FileError):
        raise
    except Exception as error:  # each library has errors of its own
        raise ContentError(f"it is damaged ({describe(error)}): save or copy it again.") from error
    if hints.delimiter == "auto" and is_xes(path):
        if hints.encoding != "auto" or hints.header != "auto":
            raise ContentError("it is XES, which names its encoding and columns: drop task.encoding and task.header.")
        return read_xes(path)
    text, notes = read_text(path, hints.encoding)
    frame = _read_text_format(path, text, hints)
    source_of(frame).notes += notes
    return frame


def _read_text_format(path: Path, text: str, hints: Hints) -> pd.DataFrame:
    head = text[: 2**18]
    if re.search(r"(?im)^[ \t]*@attribute\s", head) and DATA_TAG.search(head):
        raise ContentError("it is in the ARFF format: use its .ts or .tsv version, or save it as CSV.")
    if re.match(r"@.*\n[A-Za-z]+\n\+", head):
        raise ContentError("it is in the FASTQ format: convert it to FASTA.")
    if DATA_TAG.search(head) and re.match(r"\s*[@#%]", head):
        return read_ts(text)
    if hints.delimiter == "auto":
        suffix = without_packing(path).suffix.lower()
        if is_fasta(suffix, head):
            return read_fasta(text)
        if is_json(head):
            return read_json_lines(text)
        if is_conll(suffix, head, hints):
            return read_conll(suffix, text)
    return read_delimited(text, hints)


def read_all(paths: list[list[Path]], hints: Hints, needs_label: bool) -> list[pd.DataFrame]:
    """One DataFrame for the main files, and one for the test files if there are any.

    If `needs_label` and the files hold none, a last column gives each row its file's name.
    """
    first = _read_together(paths[0], hints, needs_label, [])
    source = source_of(first)
    classes = sorted(first.iloc[:, -1].unique()) if source.named_by_file else []
    if not classes:
        hints = hints._replace(like=Precedent(source.names, len(own_columns(first)), source.delimiter))
    return [first, *(_read_together(each, hints, bool(classes), classes) for each in paths[1:])]


def _read_together(paths: list[Path], hints: Hints, needs_label: bool, classes: list[str]) -> pd.DataFrame:
    """For test files, `classes` are the names that the main files gave."""
    if len(paths) == 1 and not classes:
        return read(paths[0], hints)
    if len(set(map(Path.resolve, paths))) < len(paths):
        raise FileError(f"A file is named twice among {', '.join(map(str, paths))}: name each once.")
    frames = [read(path, hints._replace(may_be_bare=needs_label)) for path in paths]
    sources = list(map(source_of, frames))
    files = [source.files[0] for source in sources]
    notes = [f"{path.name}: {note}" for path, source in zip(paths, sources, strict=True) for note in source.notes]
    widest = max(frames, key=lambda frame: frame.shape[1])
    source = replace(source_of(widest), files=files, notes=notes, faults={})
    are_bare = needs_label and not any(map(likely_labels, frames))

    with naming_files(files):
        check_size(cells=sum(map(len, frames)) * widest.shape[1])
        first_rows = {repr(frame.iloc[0].tolist()) for frame in frames}
        if hints.header == "auto" and not source.names and len(first_rows) == 1 < len(frames):
            problem = "every file starts with this, so it may be a header. Set task.header=true or false."
            raise ContentError(problem, widest.index[0])
        if any(each.meanings != source.meanings for each in sources):
            raise ContentError("they number their classes differently. Save the classes' names in their place.")
        parts = []
        for number, frame in enumerate(frames):
            offset = number * LINES_PER_FILE
            parts.append(_with_columns_of(widest, frame, are_bare).set_axis(frame.index + offset))
            for column, fault in source_of(frame).faults.items():
                source.faults[column] = ContentError(str(fault), fault.line + offset)
        joined = pd.concat(parts, axis=0)
        check_size(len(joined))
        if are_bare:
            labels = [_matching_class(path, classes) for path in paths] if classes else _class_names(paths)
            joined = pd.concat([joined, pd.Series(np.repeat(labels, list(map(len, frames))), joined.index)], axis=1)
            source.names = source.names and [*source.names, _FILE_NAME]
            source.named_by_file = True
    joined = with_source(joined, source)
    if are_bare:
        source.defaults = source.defaults | {"label": joined.columns.tolist()[-1], "regression": False}
    return joined


def _with_columns_of(widest: pd.DataFrame, frame: pd.DataFrame, may_be_shorter: bool) -> pd.DataFrame:
    """A file's columns, in the order and with the labels of the widest file's."""
    names, own_names = (list(map(folded, each.columns)) for each in (widest, frame))
    if sorted(names) == sorted(own_names) and len(set(names)) == len(names):
        frame = frame.iloc[:, list(map(own_names.index, names))]
    elif own_names != (names[: len(own_names)] if may_be_shorter else names):
        raise FileError(
            f"{source_of(frame).files[0][0]}: its columns are {listing(frame)}, and others have {listing(widest)}: "
            "match them."
        )
    return frame.set_axis(widest.columns[: len(own_names)], axis=1).reindex(columns=widest.columns, fill_value="")


def _names_for(path: Path) -> tuple[str, str, str]:
    unpacked = without_packing(path)
    return unpacked.stem, unpacked.name, path.absolute().parent.name


def _class_names(paths: list[Path]) -> tuple[str, ...]:
    """The folders, if each holds several of the files. Or else what tells all apart: stems, names or folders."""
    stems, names, folders = zip(*map(_names_for, paths), strict=True)
    if len(set(folders)) > 1 and min(map(folders.count, folders)) > 1:
        return folders
    for chosen in (stems, names, folders):
        if len(set(chosen)) == len(paths):
            if len(set(map(_without_split, chosen))) < len(paths):
                raise ContentError("their names would be the classes. Give the test rows as task.test_path.")
            return chosen
    raise ContentError("their names are the classes, so give each file a name of its own.")


def _without_split(name: str) -> str:
    return _SPLIT_WORD.sub("", name).strip("_-. ")


def _matching_class(path: Path, classes: list[str]) -> str:
    """pos_test.fa goes with pos_train.fa."""
    known = {_without_split(name): name for name in classes}
    for name in map(_without_split, _names_for(path)):
        if name in known:
            return known[name]
    raise FileError(f"{path}: name it, or its folder, for one of the training files' classes: {', '.join(classes)}.")
