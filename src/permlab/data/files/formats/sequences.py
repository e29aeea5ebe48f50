"""The text formats that are made for sequences: FASTA, aeon's .ts, and CoNLL."""

import re
import statistics
from functools import partial

import numpy as np
import pandas as pd

from permlab.data.files.cells import looks_numeric, map_lines
from permlab.data.files.frames import LABEL_NAMES, FileInfo, frame_from_columns
from permlab.data.files.read_options import CONLL, ReadOptions
from permlab.data.lines import ContentError, check_size
from permlab.phrases import counted

# A table may start with > too, as in the label >50K, but then its next line holds a delimiter or a digit.
_FASTA_START = re.compile(r"(\s*[;#].*\n)*+\s*>.*\n(\s*[>;].*\n)*+\s*[A-Za-z*.-]+ *(\n|$)")
_FASTA_SUFFIXES = {".fa", ".fasta", ".fna", ".faa", ".fas", ".ffn"}
_NOT_A_FASTA_LETTER = re.compile(r"[^A-Za-z*.?-]")

DATA_TAG = re.compile(r"(?im)^[ \t]*@data[ \t]*$")
_TIMESTAMP_AND_VALUE = re.compile(r"\(([^()]*),([^(),]*)\)")
_COLON_OUTSIDE_BRACKETS = re.compile(r":(?![^()]*\))")

_CONLLU_COLUMNS = ["ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC"]
_CONLLU_START = re.compile(r"(\s*#.*\n)*+\s*(1-\d+(\t[^\t\n]+){9}\n)?1(\t[^\t\n]+){5}\t[\d_]+(\t[^\t\n]+){3}(\n|$)")
_CONLL_SUFFIXES = {".conll", ".conllu", ".iob", ".iob2", ".bio"}
_CONLL_METADATA = re.compile(r"-DOCSTART-|# *[\w. -]+ =|# newdoc|# newpar")
_VISIBLE_SPACE = "␣"
_MAX_MEDIAN_WORD_LENGTH = 12
_MAX_MEAN_SENTENCE_LENGTH = 200


def is_fasta(suffix: str, head: str) -> bool:
    return bool(_FASTA_START.match(head) or (suffix in _FASTA_SUFFIXES and re.search(r"(?m)^>", head)))


def read_fasta(text: str) -> pd.DataFrame:
    """Read FASTA: a line with > and a name, then that sequence's letters on any number of lines."""
    name_by_line: dict[int, str] = {}
    sequences: list[list[str]] = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line.startswith(">"):
            name_by_line[number] = line[1:].strip()
            sequences.append([])
            check_size(len(sequences))
        elif line and line[0] not in ";#":
            if not sequences:
                raise ContentError("these letters have no name. Add a line with > and a name above them.", number)
            letters = "".join(line.split())
            wrong = _NOT_A_FASTA_LETTER.search(letters)
            if wrong:
                raise ContentError(f"{wrong[0]!r} is not a letter of a sequence. Fix or remove it.", number)
            sequences[-1].append(letters.upper())  # lower case only marks repeats
    defaults = {"input": ["sequence"], "tokens": "chars"}
    info = FileInfo(["sequence", "name"], "FASTA", row_names="name", defaults=defaults)
    return frame_from_columns([map("".join, sequences), name_by_line.values()], list(name_by_line), info)


def read_ts(text: str) -> pd.DataFrame:
    """Read .ts: tags, @data, and then a series on each line, with colons between its channels and its label."""
    head, body = DATA_TAG.split(text, maxsplit=1)
    true_tags = {name.lower(): rest for name, rest in re.findall(r"(?im)^[ \t]*@(\w+)[ \t]+true\b(.*)", head)}
    numbered = enumerate(map(str.strip, body.split("\n")), head.count("\n") + 1)
    lines = {number: line for number, line in numbered if line and line[0] not in "#%"}
    check_size(len(lines))

    info = FileInfo(["series"], ".ts", steps_first=True, defaults={"input": ["series"], "tokens": "numbers"})
    has_labels = "classlabel" in true_tags or "targetlabel" in true_tags
    if has_labels:
        info.names = ["series", "label"]
        info.defaults |= {"label": "label", "regression": "targetlabel" in true_tags}
    rows = map_lines(lines.values(), pd.Index(lines), partial(_parse_ts_line, true_tags, has_labels, []))
    return frame_from_columns(zip(*rows, strict=True), list(lines), info)


def _parse_ts_line(true_tags: dict[str, str], has_label: bool, lengths: list[int], line: str) -> list[np.ndarray | str]:
    """Return a series of shape (length, channels), followed by its label if it has one.

    `true_tags` maps each header tag that is true to the rest of its line. The series' length is added to `lengths`.
    """
    has_timestamps = "timestamps" in true_tags
    channels = _COLON_OUTSIDE_BRACKETS.split(line) if has_timestamps else line.split(":")
    labels = []
    if has_label:
        label = channels.pop().strip()
        # A label may have spaces, so it is searched for in the whole declaration.
        declared = true_tags.get("classlabel", "")
        if not (channels and label) or (declared.strip() and _padded_words(label) not in _padded_words(declared)):
            raise ValueError(f"it ends in {label[:30]!r}, but must end in a colon and a label that the header lists.")
        labels = [label]

    values = []
    for channel in filter(None, channels):
        channel = channel.replace("?", "nan")
        values.append(_sort_by_timestamp(channel) if has_timestamps else channel.split(","))
    if len(set(map(len, values))) != 1:
        raise ValueError("its channels differ in length. Fix or remove that series.")
    length = len(values[0])
    lengths.append(length)
    if "equallength" in true_tags and length != lengths[0]:
        raise ValueError(f"it has {length} steps, but @equalLength is true and the first series has {lengths[0]}.")
    return [np.array(values, float).T, *labels]


def _padded_words(text: str) -> str:
    return " ".join(["", *text.lower().split(), ""])


def _sort_by_timestamp(channel: str) -> list[str]:
    """Return the values of (timestamp,value) pairs in time order. Timestamps are numbers or ISO dates."""
    timestamps, values = np.array(_TIMESTAMP_AND_VALUE.findall(channel)).reshape(-1, 2).T
    if re.search(r"\d[-:]", channel):
        times = pd.to_datetime(timestamps, format="ISO8601", utc=True)
    else:
        times = timestamps.astype(float)
    return values[times.argsort(kind="stable")].tolist()


def is_conll(suffix: str, head: str, options: ReadOptions) -> bool:
    """Return True for CoNLL. Without a CoNLL extension, the file must look unlike a table with some empty lines."""
    if suffix in _CONLL_SUFFIXES:
        if options.header is True:
            raise ContentError("CoNLL has no header. Remove that line, or set task.delimiter to read a table.")
        return True
    text = "\n".join(line for line in head.split("\n", 5000)[:5000] if not _CONLL_METADATA.match(line))
    sentences = [block.split("\n") for block in re.split(r"\n\s*\n", text.strip())]
    if _CONLLU_START.match(head) and (len(sentences) > 1 or head.startswith("#") or head.endswith("\n\n")):
        return True

    rows = [_conll_fields(line) for line in text.strip().split("\n") if line.strip() and not line.startswith("# ")]
    if not rows or options.names or options.header is True or suffix == ".csv":
        return False
    widths = list(map(len, rows))
    width = statistics.mode(widths)
    is_regular = widths.count(width) > 0.9 * len(rows) and len(rows) > 1.5 * len(sentences)
    if options.training and options.training.delimiter == CONLL:
        return is_regular and len(sentences) > 1

    words = [row[0] for row in rows]
    has_tag_columns = width > 1 and sum(map(_looks_like_table_row, rows)) < len(rows) / 2
    has_sentences = len(sentences) >= 3 and len(rows) < _MAX_MEAN_SENTENCE_LENGTH * len(sentences)
    has_words = statistics.median(map(len, words)) <= _MAX_MEDIAN_WORD_LENGTH and len(set(words)) < 0.9 * len(words)
    is_table_in_blocks = suffix == ".tsv" and len(set(map(len, sentences[1:-1]))) <= 1
    has_header = any(field.lower() in LABEL_NAMES for field in rows[0][1:])
    return is_regular and has_tag_columns and has_sentences and has_words and not (is_table_in_blocks or has_header)


def _looks_like_table_row(fields: list[str]) -> bool:
    has_delimiter = re.search(r"\w[,;|]|[,;|]\w| ", "\t".join(fields))
    return bool(has_delimiter) or all(map(looks_numeric, fields[:-1]))


def read_conll(suffix: str, text: str) -> pd.DataFrame:
    """Read CoNLL: a word and its tags on each line, and an empty line after each sentence.

    The result has a row for each sentence, with a list in each cell.
    """
    is_conllu = bool(_CONLLU_START.match(text)) or suffix == ".conllu"
    sentences, width = _split_sentences(text, is_conllu)
    has_word_numbers = width > 2 and all(map(_is_numbered, sentences.values()))
    defaults = {"input": [int(has_word_numbers)], "label": width - 1, "tokens": "categories"}
    info = FileInfo(None, "CoNLL", delimiter=CONLL, defaults=defaults)
    if is_conllu:
        info.names = _CONLLU_COLUMNS
        info.description = "CoNLL-U"
        info.code_names = {name: {"_": ""} for name in _CONLLU_COLUMNS}
        info.defaults |= {"input": ["FORM"], "label": "UPOS"}
    elif suffix not in _CONLL_SUFFIXES:
        info.notes.append("Each empty line is read as the end of a sentence. If this is a table, set task.delimiter.")
    rows = (map(list, zip(*sentence, strict=True)) for sentence in sentences.values())
    return frame_from_columns(zip(*rows, strict=True), list(sentences), info)


def _split_sentences(text: str, is_conllu: bool) -> tuple[dict[int, list[list[str]]], int]:
    """Return each sentence's words, keyed by its first line, and the number of fields that a word has."""
    lines = text.split("\n")
    width = len(_CONLLU_COLUMNS) if is_conllu else 0
    word_shapes = set()
    if not is_conllu and re.search(r"(?m)^#\s", text):
        word_shapes = {_width_and_tag(line) for line in lines if line.strip() and line[0] != "#"}

    sentences: dict[int, list[list[str]]] = {}
    first_line = None  # of the sentence that is being read
    for number, line in enumerate(lines, 1):
        if not line.strip():
            first_line = None
            continue
        is_comment = line[0] == "#" and (is_conllu or (not first_line and _is_comment(line, word_shapes)))
        if is_comment or _CONLL_METADATA.match(line):
            continue
        fields = _conll_fields(line)
        width = width or len(fields)
        if len(fields) != width:
            problem = f"it has {counted(len(fields), 'field')}, and each word needs {width}. Fix or remove it."
            raise ContentError(problem, number)
        is_span_or_empty_node = is_conllu and re.fullmatch(r"\d+[-.]\d+", fields[0])
        if not is_span_or_empty_node:
            first_line = first_line or number
            sentences.setdefault(first_line, []).append(fields)
            check_size(len(sentences), number * width)
    return sentences, width


def _conll_fields(line: str) -> list[str]:
    """Split a line into fields. A word that is itself a space, as the wide one of Japanese, becomes a visible sign."""
    if "\t" not in line:
        return line.split()
    return [field.strip() or (field.strip(" ") and _VISIBLE_SPACE) for field in line.rstrip().split("\t")]


def _width_and_tag(line: str) -> tuple[int, str]:
    fields = _conll_fields(line)
    return len(fields), fields[-1]


def _is_comment(line: str, word_shapes: set[tuple[int, str]]) -> bool:
    """Tell a comment from the word #, which has as many fields as other words and one of their tags."""
    fields = _conll_fields(line)
    return fields[0] == "#" and fields[1:2] != ["#"] and _width_and_tag(line) not in word_shapes


def _is_numbered(sentence: list[list[str]]) -> bool:
    """Return True if the first field counts the words, from 0 or from 1."""
    numbers = [word[0] for word in sentence]
    return any(numbers == list(map(str, range(first, first + len(numbers)))) for first in (0, 1))
