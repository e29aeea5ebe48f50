"""The options that a format's reader gets beside the path."""

from typing import NamedTuple

CONLL = "conll"  # stored as the delimiter of a CoNLL file


class TableShape(NamedTuple):
    """The shape of the training file. It guides the reading of a test file, or of a file to predict for.

    Attributes:
        names: The header, or None if the file has none.
        width: The number of columns, without those of a pandas index.
        delimiter: The delimiter, or None for a format that has none.
    """

    names: list[str] | None
    width: int
    delimiter: str | None


class ReadOptions(NamedTuple):
    """How to read one file. The first four are the `task.*` settings of the same names.

    Attributes:
        names: The columns that the user has named in settings. The row that holds them is the header.
        training: The shape of the training file, when another file is being read.
        may_be_input_only: Whether this other file may hold just the input column of the training file.
        may_be_unlabelled: Whether the file may hold just a sequence on each line, with its name as the class.
    """

    header: bool | str
    encoding: str
    delimiter: str
    sheet: int | str | None
    names: tuple[str, ...]
    training: TableShape | None = None
    may_be_input_only: bool = False
    may_be_unlabelled: bool = False

    @property
    def training_names(self) -> list[str]:
        """The training file's header, or an empty list if there is none."""
        return (self.training and self.training.names) or []

    @property
    def expected_names(self) -> list[str]:
        """All the names that this file's header is likely to hold."""
        return [*self.names, *self.training_names]
