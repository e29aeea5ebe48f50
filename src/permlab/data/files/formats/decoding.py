"""Reading the bytes or the text of a file, which may be compressed."""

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

_COMPRESSORS: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d1AY": bz2, rb"\xfd7zXZ": lzma}  # by their first bytes
_IS_IN_WORD = bytes(chr(byte) not in " \t\r\n,;|" for byte in range(256))  # a table for bytes.translate
_NOT_TEXT = (
    "it holds a NUL byte, so the file is not text, Parquet, xlsx or npz. If it is an archive, unpack it. Otherwise "
    "convert the file, or remove that byte."
)
_EDGES_PER_VALUE = 4  # a word has two edges, and keys and unused columns may double the number of words


def read_text(path: Path, encoding: str = "auto") -> tuple[str, list[str]]:
    """Return the file's text, with \\n at the end of each line, and a note if a legacy encoding was detected."""
    with naming_files([(path, "line")]):
        data = _read_bytes(path)
        is_detected = encoding == "auto"
        if is_detected:
            encoding = _detect_encoding(data)
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError as error:
            if b"\0" in data and encoding == "utf-8":
                raise ContentError(_NOT_TEXT) from error
            raise ContentError(
                f"it is not {encoding} text. Fix that line, save the file as UTF-8, or set task.encoding.",
                error.object.count(b"\n", 0, error.start) + 1,
            ) from error
        except (LookupError, UnicodeError) as error:
            raise ContentError(f"task.encoding={encoding} is not known. Use a name such as utf-8 or cp1252.") from error
        if "\0" in text:
            raise ContentError(_NOT_TEXT, text.count("\n", 0, text.index("\0")) + 1)
    notes = []
    if is_detected and not text.isascii() and not encoding.lower().startswith("utf"):
        sample = next(re.finditer(r"\w{0,12}[^\x00-\x7f].{0,24}", text))[0]
        notes.append(f"Warning: it is not UTF-8, and is read as {encoding}. If {sample!r} is wrong, set task.encoding.")
    # Concatenated files have byte-order marks in the middle, and DOS files end with Ctrl-Z.
    text = text.replace("\ufeff", "").rstrip("\x1a")
    return re.sub("\r(?:\r?\n)?", "\n", text), notes


def _detect_encoding(data: bytes) -> str:
    """Return chardet's answer, unless the data are UTF-8 with a few damaged bytes, which chardet does not recognise."""
    found = chardet.detect(data, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(data) + 1)
    encoding = found["encoding"] or "utf-8"
    if encoding.lower().startswith(("utf", "ascii")):
        return encoding
    as_utf8 = data.decode(errors="replace")
    non_ascii = len(as_utf8) - len(as_utf8.encode("ascii", "ignore"))
    damaged = as_utf8.count("\ufffd")
    return "utf-8" if 0 < 3 * damaged <= non_ascii else encoding


def first_bytes(path: Path) -> bytes:
    """Return the first bytes of the file as it is stored, which identify its compression or binary format."""
    try:
        check_size(size=path.stat().st_size)
        with path.open("rb") as file:
            return file.read(8)
    except OSError as error:
        raise ContentError(f"the file cannot be read ({error.strerror}). Check the path.") from error


def read_chunks(path: Path) -> Iterator[bytes]:
    """Yield the file's decompressed contents in chunks. Raise ContentError once they pass the size limit."""
    with _open_decompressed(path) as file:
        try:
            while chunk := file.read1(2**20):
                check_size(size=file.tell())
                yield chunk
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise ContentError(f"the file is damaged or cut short ({error}). Copy it again.") from error


def _open_decompressed(path: Path) -> Any:
    start = first_bytes(path)
    for signature, compressor in _COMPRESSORS.items():
        if re.match(signature, start):
            return compressor.open(path)
    return path.open("rb")


def _read_bytes(path: Path) -> bytes:
    # Words are counted first, so that a small compressed file with far too many is refused before it takes memory.
    word_edges = 0
    for chunk in read_chunks(path):
        is_in_word = np.frombuffer(chunk.translate(_IS_IN_WORD), bool)
        word_edges += int(np.count_nonzero(np.diff(is_in_word)))
        check_size(cells=word_edges // _EDGES_PER_VALUE)
    with _open_decompressed(path) as file:
        return file.read()
