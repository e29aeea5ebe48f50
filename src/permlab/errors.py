"""Errors whose messages are written for the user. Commands show them without a traceback."""

import difflib
import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class PermlabError(Exception):
    """An error that the user can fix. Its message names the cause and the remedy.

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
    """A row is longer than a model can take, for example because its table of learned positions is too short.

    Example:
        >>> nn.Learned(width=8, max_positions=4)(torch.zeros(1, 5, 8), torch.arange(5)[None])
        Traceback (most recent call last):
        permlab.errors.TooLongError: A row needs 5 positions and the learned table has 4...
    """


class PredictError(SettingError):
    """During a shuffle test, the model raised an error or gave no finite output."""


class OutOfMemoryError(PermlabError, MemoryError):
    """The data need more memory than there is."""


@contextmanager
def too_little_memory(remedy: str) -> Iterator[None]:
    """Raise OutOfMemoryError with this `remedy` if the block runs out of memory, also for a new thread's stack."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "can't start new thread" not in str(error):
            raise
        raise OutOfMemoryError(f"There is too little memory for these data. {remedy}") from error


def describe(error: BaseException) -> str:
    """Return one line for any exception: permlab's own message, or another's type and first line."""
    if isinstance(error, PermlabError):
        return str(error)
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__


def about_file(error: OSError) -> str:
    """Return a message that names the file, the cause of the error and the remedy."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        remedy = "Free some space"
    elif error.errno == errno.EFBIG:
        remedy = "Raise the limit on a file's size (ulimit -f)"
    elif isinstance(error, PermissionError):
        remedy = "Close any program that has the file open, or fix its permissions"
    else:
        remedy = "Correct the path"
    cause = f"{error.filename}: {error.strerror}" if error.filename and error.strerror else str(error)
    return f"{cause}. {remedy}, and run the command again."


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error, the one that caused it, and so on."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean X?" for the closest known word, or "" if none is close."""
    close = difflib.get_close_matches(word, list(known), 1)
    return f" Did you mean {close[0]}?" if close else ""
