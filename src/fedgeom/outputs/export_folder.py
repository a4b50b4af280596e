"""The folder of a report's tables and figures. Their names vary, so it keeps a list of those that are ours."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from fedgeom.utils.errors import InputError
from fedgeom.utils.files import DamagedError, read_json, write_bytes, write_json

FORMAT = 1


class ExportFolder:
    """A folder of exports, with a hidden list of the files that fedgeom wrote there."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._list = path / ".written.json"

    def files(self) -> list[Path]:
        """Return all the files that fedgeom wrote here, with the list last."""
        return [*(self.path / name for name in self._names()), self._list]

    def replace(self, files: Mapping[str, bytes]) -> None:
        """Make `files`, by name, the exports. Earlier ones are removed, and other people's files are never replaced."""
        earlier = self._names()
        for name in files.keys() - earlier:
            if (self.path / name).exists():
                raise InputError(f"{self.path / name} was not written by fedgeom, and is in the way. Move it.")
        if not files and not earlier:
            return
        self._record({*earlier, *files})  # First, so that a kill leaves no file that is not listed.
        for name, content in files.items():
            write_bytes(self.path / name, content)
        for name in set(earlier) - files.keys():
            (self.path / name).unlink(missing_ok=True)
        self._record(files)
        if not files:
            self._list.unlink()
            with suppress(OSError):
                self.path.rmdir()

    def _names(self) -> list[str]:
        try:
            return [Path(name).name for name in read_json(self._list, FORMAT)["files"]] if self._list.exists() else []
        except (DamagedError, KeyError, TypeError):
            raise DamagedError(
                f"{self._list} is damaged, so fedgeom cannot tell its exports from your own files. "
                f"Move or remove the folder {self.path}, and try again."
            ) from None

    def _record(self, names: Iterable[str]) -> None:
        write_json(self._list, {"format": FORMAT, "files": sorted(names)})
