"""Reading a file in the format that its contents show, and reading several files as one."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from permlab.data.files.formats.binary import read_parquet, read_zip
from permlab.data.files.formats.decoding import first_bytes, read_text
from permlab.data.files.formats.delimited import read_delimited
from permlab.data.files.formats.memory import MAGIC, read_stored
from permlab.data.files.formats.records import is_json, is_xes, read_json, read_xes
from permlab.data.files.formats.sequences import (
    DATA_TAG,
    is_conll,
    is_fasta,
    read_conll,
    read_fasta,
    read_ts,
)
from permlab.data.files.frames import attach_info, format_columns, info_of, likely_labels, normalise_name, shape_of
from permlab.data.files.read_options import ReadOptions
from permlab.data.lines import LINES_PER_FILE, ContentError, FileError, check_size, naming_files
from permlab.errors import describe

# Parquet's signature and the first byte of a Thrift header. The signature alone could begin a CSV file.
_PARQUET_STARTS = (b"PAR1\x15", b"PAR1\x26")
_SPLIT_WORD = re.compile(r"(?i)(?<![a-z])(train(ing)?|test(ing)?|val(id(ation)?)?|dev)(?![a-z])")


def read_file(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Return a file's cells, indexed by line number. `info_of(frame)` gives what else is known of the file."""
    with naming_files([(path, "line")]):
        frame = _read_binary(path, options)
        if frame is None:
            frame = _read_text_format(path, options)
        if frame.empty:
            raise ContentError("the file has no rows of data. Check that it is the right one.")
        check_size(len(frame), frame.size)
    info = info_of(frame)
    info.files = info.files or [(path, info.unit)]
    return frame


def _read_binary(path: Path, options: ReadOptions) -> pd.DataFrame | None:
    """Read a binary format, or return None if the file has none of them."""
    start = first_bytes(path)
    try:
        if start.startswith(MAGIC):
            return read_stored(path)
        if start.startswith(_PARQUET_STARTS):
            return read_parquet(path)
        if start.startswith(b"PK\x03\x04"):
            with naming_files([(path, "row")]):
                return read_zip(path, options)
    except (ContentError, FileError, MemoryError, ImportError):
        raise
    except Exception as error:  # each library has errors of its own
        raise ContentError(f"the file is damaged ({describe(error)}). Save or copy it again.") from error
    return None


def _read_text_format(path: Path, options: ReadOptions) -> pd.DataFrame:
    may_be_any_format = options.delimiter == "auto"  # a given delimiter says that the file is a table
    if may_be_any_format and is_xes(path):
        if options.encoding != "auto" or options.header != "auto":
            raise ContentError("an XES file names its own encoding and columns. Drop task.encoding and task.header.")
        return read_xes(path)

    text, notes = read_text(path, options.encoding)
    frame = _parse_text(text, _strip_compression(path).suffix.lower(), options)
    info_of(frame).notes += notes
    return frame


def _parse_text(text: str, suffix: str, options: ReadOptions) -> pd.DataFrame:
    head = text[: 2**18]
    if re.match(r"@.*\n[A-Za-z]+\n\+", head):
        raise ContentError("permlab does not read the FASTQ format. Convert the file to FASTA.")
    if DATA_TAG.search(head):
        if re.search(r"(?im)^[ \t]*@attribute\s", head):
            raise ContentError("permlab does not read the ARFF format. Use a .ts or .tsv version, or save it as CSV.")
        if re.match(r"\s*[@#%]", head):
            return read_ts(text)
    if options.delimiter == "auto":
        if is_fasta(suffix, head):
            return read_fasta(text)
        if is_json(head):
            return read_json(text)
        if is_conll(suffix, head, options):
            return read_conll(suffix, text)
    return read_delimited(text, options)


def _strip_compression(path: Path) -> Path:
    """Return rows.csv for rows.csv.gz."""
    return path.with_suffix("") if path.suffix.lower() in (".gz", ".bz2", ".xz") else path


def read_task_files(paths: list[list[Path]], options: ReadOptions, needs_label: bool) -> list[pd.DataFrame]:
    """Return one DataFrame for the files of task.path, and another for those of task.test_path if there are any.

    If `needs_label` and several files hold no label, a last column gives each row its file's name as its class.
    """
    main_paths, *test_paths = paths
    main = _read_as_one(main_paths, options, needs_label, [])
    classes = []
    if info_of(main).labelled_by_name:
        classes = sorted(main.iloc[:, -1].unique())
    else:
        options = options._replace(training=shape_of(main))
    return [main, *(_read_as_one(each, options, bool(classes), classes) for each in test_paths)]


def _read_as_one(paths: list[Path], options: ReadOptions, needs_label: bool, classes: list[str]) -> pd.DataFrame:
    """Read files and concatenate their rows. For test files, `classes` are the class names of the main files."""
    if len(paths) == 1 and not classes:
        return read_file(paths[0], options)
    if len(set(map(Path.resolve, paths))) < len(paths):
        raise FileError(f"A file is named twice among {', '.join(map(str, paths))}. Name each file once.")
    frames = [read_file(path, options._replace(may_be_unlabelled=needs_label)) for path in paths]
    widest = max(frames, key=lambda frame: frame.shape[1])
    files = [info_of(frame).files[0] for frame in frames]
    is_unlabelled = needs_label and not any(map(likely_labels, frames))
    info = replace(info_of(widest), files=files, notes=[], column_errors={}, labelled_by_name=is_unlabelled)

    with naming_files(files):
        check_size(sum(map(len, frames)), sum(map(len, frames)) * widest.shape[1])
        first_rows = {repr(frame.iloc[0].tolist()) for frame in frames}
        if options.header == "auto" and not info.names and len(first_rows) == 1 < len(frames):
            problem = "every file starts with this line, so it may be a header. Set task.header=true or false."
            raise ContentError(problem, widest.index[0])

        parts = []
        for number, frame in enumerate(frames):
            own_info = info_of(frame)
            if own_info.code_names != info.code_names:
                raise ContentError("the files number their classes differently. Save class names in place of numbers.")
            offset = number * LINES_PER_FILE
            parts.append(_align_columns(frame, widest, is_unlabelled).set_axis(frame.index + offset))
            info.notes += [f"{paths[number].name}: {note}" for note in own_info.notes]
            for column, error in own_info.column_errors.items():
                info.column_errors[column] = ContentError(str(error), error.line + offset)
        joined = pd.concat(parts)
        if not is_unlabelled:
            return attach_info(joined, info)
        labels = [_matching_class(path, classes) for path in paths] if classes else _class_names(paths)

    joined = pd.concat([joined, pd.Series(np.repeat(labels, list(map(len, frames))), joined.index)], axis=1)
    info.names = info.names and [*info.names, "file name"]
    joined = attach_info(joined, info)
    info.defaults = info.defaults | {"label": joined.columns.tolist()[-1], "regression": False}
    return joined


def _align_columns(frame: pd.DataFrame, widest: pd.DataFrame, may_be_narrower: bool) -> pd.DataFrame:
    """Give a file's columns the order and the labels that they have in the widest file."""
    expected = list(map(normalise_name, widest.columns))
    names = list(map(normalise_name, frame.columns))
    if sorted(names) == sorted(expected) and len(set(names)) == len(names):
        frame = frame.iloc[:, list(map(names.index, expected))]
    elif names != (expected[: len(names)] if may_be_narrower else expected):
        raise FileError(
            f"{info_of(frame).files[0][0]}: its columns are {format_columns(frame)}, but another file has "
            f"{format_columns(widest)}. Give all files the same columns."
        )
    return frame.set_axis(widest.columns[: len(names)], axis=1).reindex(columns=widest.columns, fill_value="")


def _possible_class_names(path: Path) -> tuple[str, str, str]:
    """Return a file's stem, its full name and its folder's name."""
    uncompressed = _strip_compression(path)
    return uncompressed.stem, uncompressed.name, path.absolute().parent.name


def _class_names(paths: list[Path]) -> tuple[str, ...]:
    """Return each file's class.

    If each folder holds several of the files, the folders are the classes. Otherwise the classes are the stems, the
    full names or the folders, whichever is the first to tell all files apart.
    """
    stems, names, folders = zip(*map(_possible_class_names, paths), strict=True)
    if len(set(folders)) > 1 and min(map(folders.count, folders)) > 1:
        return folders
    for classes in (stems, names, folders):
        if len(set(classes)) == len(paths):
            if len(set(map(_strip_split_word, classes))) < len(paths):
                raise ContentError(
                    "the files have no label column, so their names are the classes, but some differ only in a word "
                    "such as train or test. Give the test files as task.test_path."
                )
            return classes
    raise ContentError("the files have no label column, so their names are the classes. Give each a different name.")


def _strip_split_word(name: str) -> str:
    return _SPLIT_WORD.sub("", name).strip("_-. ")


def _matching_class(path: Path, classes: list[str]) -> str:
    """Return a test file's class. For example, pos_test.fa has the class of pos_train.fa."""
    known = {_strip_split_word(name): name for name in classes}
    for name in map(_strip_split_word, _possible_class_names(path)):
        if name in known:
            return known[name]
    raise FileError(f"{path}: name this file, or its folder, after one of the training classes: {', '.join(classes)}.")
