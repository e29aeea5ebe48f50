"""From a file, which may be compressed, to its text."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import chardet
import numpy as np

from permlab.data.lines import ContentError, check_size, naming_files

_PACKERS: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d1AY": bz2, rb"\xfd7zXZ": lzma}  # by how their files start
_IS_IN_WORD = bytes(chr(byte) not in " \t\r\n,;|" for byte in range(256))
_WORDS_FOR_A_VALUE = 2  # a file has more words than values, in its keys and in columns that are not read


def without_packing(path: Path) -> Path:
    """rows.csv for rows.csv.gz."""
    return path.with_suffix("") if path.suffix.lower() in (".gz", ".bz2", ".xz") else path


def read_text(path: Path, encoding: str = "auto") -> tuple[str, list[str]]:
    """The file's text, with \\n for each line's end, and a warning if its encoding is a guess."""
    with naming_files([(path, "line")]):
        data = _contents(path)
        is_guessed = encoding == "auto"
        if is_guessed:
            encoding = _detected_encoding(data)
        try:
            text = data.decode(encoding)
        except LookupError as error:
            raise ContentError(f"task.encoding={encoding} is not known: use a name such as utf-8 or cp1252.") from error
        except UnicodeError as error:
            raise ContentError(
                f"it is not {encoding} text. Mend that line, save the file as UTF-8, or set task.encoding.",
                data.count(b"\n", 0, getattr(error, "start", 0)) + 1,
            ) from error
        if "\0" in text:
            raise ContentError(
                "it holds a NUL byte, so it is not text, Parquet, xlsx or npz. Remove that byte, or if the file is an "
                "archive, unpack it.",
                text.count("\n", 0, text.index("\0")) + 1,
            )
    notes = []
    if is_guessed and not text.isascii() and not encoding.lower().startswith("utf"):
        sample = next(re.finditer(r"\w{0,12}[^\x00-\x7f].{0,24}", text))[0]
        notes.append(f"Warning: it is not UTF-8, and is read as {encoding}. If {sample!r} is wrong, set task.encoding.")
    text = text.replace("\ufeff", "").rstrip("\x1a")  # joined files have a mark in the middle, and DOS ends with Ctrl-Z
    return re.sub("\r(?:\r?\n)?", "\n", text), notes


def _detected_encoding(data: bytes) -> str:
    """chardet's answer. It takes UTF-8 with a damaged byte for another encoding, and that is not accepted."""
    found = chardet.detect(data, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(data) + 1)
    encoding = found["encoding"] or "utf-8"
    if encoding.lower().startswith(("utf", "ascii")):
        return encoding
    as_utf8 = data.decode(errors="replace")
    beyond_ascii = len(as_utf8) - len(as_utf8.encode("ascii", "ignore"))
    return "utf-8" if 0 < 3 * as_utf8.count("\ufffd") <= beyond_ascii else encoding


def start_of(path: Path) -> bytes:
    """Its first bytes as they are stored, which tell how it is packed."""
    try:
        check_size(size=path.stat().st_size)
        with path.open("rb") as file:
            return file.read(8)
    except OSError as error:
        raise ContentError(f"it cannot be read ({error.strerror}): check the path.") from error


def _unpacked(path: Path) -> Any:
    start = start_of(path)
    openers = (packer.open for pattern, packer in _PACKERS.items() if re.match(pattern, start))
    return next(openers, open)(path, "rb")


def pieces_of(path: Path) -> Iterator[bytes]:
    """Its contents, unpacked if it is compressed, for as long as they keep within the limit."""
    with _unpacked(path) as file:
        try:
            while piece := file.read1(2**20):
                check_size(size=file.tell())
                yield piece
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise ContentError(f"it is damaged or cut short ({error}). Copy it again.") from error


def _contents(path: Path) -> bytes:
    """They are counted first, so that a small file that holds far too much costs no memory."""
    word_edges = 0
    for piece in pieces_of(path):
        word_edges += int(np.count_nonzero(np.diff(np.frombuffer(piece.translate(_IS_IN_WORD), bool))))
        check_size(cells=word_edges // 2 // _WORDS_FOR_A_VALUE)
    with _unpacked(path) as file:
        return file.read()
