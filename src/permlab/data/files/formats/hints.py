"""What a format's reader is told beside the path."""

from typing import NamedTuple

CONLL = "conll"  # in the place of a delimiter


class Precedent(NamedTuple):
    """The training file, as a guide where a test file or a file to label leaves doubt."""

    names: list[str] | None
    width: int
    delimiter: str | None


class Hints(NamedTuple):
    """The first four are the `task.*` settings of their names. "auto" means: as the contents show."""

    header: bool | str
    encoding: str
    delimiter: str
    sheet: int | str | None
    names: tuple[str, ...]  # the columns that the user has named; the row that holds them is the header
    like: Precedent | None = None
    one_column: bool = False  # whether a file that has a precedent may hold the input's column alone
    may_be_bare: bool = False  # whether the file may hold nothing but a sequence on each line

    @property
    def earlier_names(self) -> list[str]:
        """The training file's header, if there is such a file and it has one."""
        return self.like.names if self.like and self.like.names else []
