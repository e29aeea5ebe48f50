"""CoNLL and CoNLL-U: a word on each line, with its tags beside it, and an empty line after each sentence."""

import re
import statistics

import pandas as pd

from permlab.data.files.formats.hints import CONLL, Hints
from permlab.data.files.frames import LABEL_NAMES, Source, frame_of_columns
from permlab.data.files.numbers import looks_numeric
from permlab.data.lines import ContentError, check_size

_UNIVERSAL = ["ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC"]
_UNIVERSAL_START = re.compile(r"(\s*#.*\n)*+\s*(1-\d+(\t[^\t\n]+){9}\n)?1(\t[^\t\n]+){5}\t[\d_]+(\t[^\t\n]+){3}(\n|$)")
_SUFFIXES = {".conll", ".conllu", ".iob", ".iob2", ".bio"}
_REMARK = re.compile(r"-DOCSTART-|# *[\w. -]+ =|# newdoc|# newpar")
_SPACE = "␣"
_LONGEST_USUAL_WORD, _LONGEST_USUAL_SENTENCE = 12, 200


def _fields(line: str) -> list[str]:
    """A word may be a space of another kind, such as the wide one of Japanese. It gets a sign that can be seen."""
    if "\t" not in line:
        return line.split()
    return [field.strip() or (_SPACE if field.strip(" ") else "") for field in line.rstrip().split("\t")]


def is_conll(suffix: str, head: str, hints: Hints) -> bool:
    """Without one of its extensions it must look unlike a table that merely has empty lines."""
    if suffix in _SUFFIXES:
        if hints.header is True:
            raise ContentError("CoNLL has no header. Remove that line, or set task.delimiter to read a table.")
        return True
    lines = (line for line in head.split("\n", 5000)[:5000] if not _REMARK.match(line))
    sentences = [block.split("\n") for block in re.split(r"\n\s*\n", "\n".join(lines).strip()) if block]
    if _UNIVERSAL_START.match(head) and (len(sentences) > 1 or head.startswith("#") or head.endswith("\n\n")):
        return True
    rows = [_fields(line) for sentence in sentences for line in sentence if not line.startswith("# ")]
    if not rows or hints.names or hints.header is True or suffix == ".csv":
        return False
    width = statistics.mode(map(len, rows))
    is_even = sum(len(row) == width for row in rows) > 0.9 * len(rows) and len(rows) > 1.5 * len(sentences)
    if hints.like and hints.like.delimiter == CONLL:
        return is_even and len(sentences) > 1
    like_a_table = sum(
        bool(re.search(r"\w[,;|]|[,;|]\w| ", "\t".join(row))) or all(map(looks_numeric, row[:-1])) for row in rows
    )
    words = [row[0] for row in rows]
    signs = (
        is_even and width > 1 and like_a_table < len(rows) / 2,
        len(sentences) >= 3 and len(rows) < _LONGEST_USUAL_SENTENCE * len(sentences),
        statistics.median(map(len, words)) <= _LONGEST_USUAL_WORD and len(set(words)) < 0.9 * len(words),
        len(set(map(len, sentences[1:-1]))) > 1 or suffix != ".tsv",
        set(LABEL_NAMES).isdisjoint(map(str.lower, rows[0][1:])),
    )
    return all(signs)


def _widths_and_tags(text: str) -> set[tuple[int, str]]:
    words = (_fields(line) for line in text.split("\n") if line.strip() and not line.startswith("#"))
    return {(len(fields), fields[-1]) for fields in words}


def _is_comment(line: str, tagged: set[tuple[int, str]]) -> bool:
    """A sentence may also start with the word #, which then has fields and a tag as other words do."""
    fields = _fields(line)
    return fields[0] == "#" and fields[1:2] != ["#"] and (len(fields), fields[-1]) not in tagged


def _is_numbered(sentence: list[list[str]]) -> bool:
    numbers = [word[0] for word in sentence]
    return any(numbers == list(map(str, range(first, first + len(numbers)))) for first in (0, 1))


def read_conll(suffix: str, text: str) -> pd.DataFrame:
    """A row for each sentence, with a list in each cell. In CoNLL-U, spans of words and empty nodes are left out."""
    is_universal = bool(_UNIVERSAL_START.match(text)) or suffix == ".conllu"
    width = len(_UNIVERSAL) if is_universal else 0
    tagged = set() if is_universal or not re.search(r"(?m)^#\s", text) else _widths_and_tags(text)
    sentences: dict[int, list[list[str]]] = {}  # by their first lines
    start = None  # of the sentence that is being read
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            start = None
            continue
        if _REMARK.match(line) or (line[0] == "#" and (is_universal or (not start and _is_comment(line, tagged)))):
            continue
        fields = _fields(line)
        width = width or len(fields)
        if len(fields) != width:
            raise ContentError(f"it has {len(fields)} fields, and a word has {width}. Mend it.", number)
        if not (is_universal and re.fullmatch(r"\d+[-.]\d+", fields[0])):
            start = start or number
            sentences.setdefault(start, []).append(fields)
            check_size(len(sentences), number * width)

    words = int(width > 2 and all(map(_is_numbered, sentences.values())))
    defaults = {"input": [words], "label": width - 1, "tokens": "categories"}
    source = Source(None, "CoNLL", delimiter=CONLL, defaults=defaults)
    if is_universal:
        source.names = _UNIVERSAL
        source.description = "CoNLL-U"
        source.meanings = {name: {"_": ""} for name in _UNIVERSAL}
        source.defaults |= {"input": ["FORM"], "label": "UPOS"}
    elif suffix not in _SUFFIXES:
        source.notes.append("Its empty lines are taken to end sentences. If it is a table, set task.delimiter.")
    rows = (map(list, zip(*sentence, strict=True)) for sentence in sentences.values())
    return frame_of_columns(zip(*rows, strict=True), list(sentences), source)
