"""Errors whose message is meant for the user, so commands show them without a traceback."""

import difflib
import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class PermlabError(Exception):
    """Something that the user can mend. The message names the cause and the remedy.

    Example:
        >>> try:
        ...     permlab.load("no/such/run")
        ... except permlab.PermlabError as error:
        ...     message = str(error)
    """


class SettingError(PermlabError, ValueError):
    """A setting, a plug-in or an argument that cannot work.

    Example:
        >>> nn.Attention(width=32, heads=5)
        Traceback (most recent call last):
        permlab.errors.SettingError: model.heads=5 does not divide model.width=32...
    """


class TooLongError(SettingError):
    """A row is longer than a model can take, such as one past the end of a learned table.

    Example:
        >>> nn.Learned(width=8, max_positions=4)(torch.zeros(1, 5, 8), torch.arange(5)[None])
        Traceback (most recent call last):
        permlab.errors.TooLongError: A row needs 5 positions and the learned table has 4...
    """


class PredictError(SettingError):
    """A model raised on rows of the shuffle test, or gave no finite output for them."""


class OutOfMemoryError(PermlabError, MemoryError):
    """The data need more memory than there is."""


@contextmanager
def too_little_memory(remedy: str) -> Iterator[None]:
    """Within it, running out of memory is one sentence. So is a thread for whose stack there is no room."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "can't start new thread" not in str(error):
            raise
        raise OutOfMemoryError(f"There is too little memory for these data. {remedy}") from error


def describe(error: BaseException) -> str:
    """One line for any exception: our own message as it is, a foreign one behind its type."""
    if isinstance(error, PermlabError):
        return str(error)
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__


def about_file(error: OSError) -> str:
    """The file, the cause and the remedy."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        remedy = "Free some space"
    elif error.errno == errno.EFBIG:
        remedy = "Raise the limit on a file's size (ulimit -f)"
    elif isinstance(error, PermissionError):
        remedy = "Close any program that has the file open or mend its permissions"
    else:
        remedy = "Mend the path"
    cause = f"{error.filename}: {error.strerror}" if error.filename and error.strerror else str(error)
    return f"{cause}. {remedy}, and run the command again."


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, the one during which it was raised, and so on."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, to append to a message; or nothing."""
    close = difflib.get_close_matches(word, list(known), 1)
    return f" Did you mean {close[0]}?" if close else ""
