"""What a command asks of a source, which every step of finding its layout may consult."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fedgeom.data.names import loosely
from fedgeom.data.readers.options import ReadOptions
from fedgeom.utils.errors import InputError


class UnclearLabelsError(InputError):
    """A source's labels cannot be found for certain. Knowing the classes of other sites may settle it."""


@dataclass(frozen=True)
class Request:
    """The settings for reading one source, and what is known beforehand."""

    options: ReadOptions
    expected: Collection[str]
    """The plain names of likely columns, by which a header is told from a title."""
    label_names: Sequence[str] = ()
    """The names that the column of labels may have. It is empty if no labels are wanted, as for `predict`."""
    needs_labels: bool = False
    other_names: Collection[str] = ()
    """The names of the columns with another role, such as the id and the group."""
    split: str | None = None
    """`train`, `validation` or `test`: the split to read if the source has several. None reads them all."""
    classes: Collection[str] = ()
    """The classes of the other sites or of the federation, as far as they are known."""

    def known(self, names: Collection[str]) -> set[str]:
        """Return those of the names that are known classes, whatever their case or spacing."""
        classes = set(map(loosely, self.classes))
        return {name for name in names if loosely(name) in classes}
