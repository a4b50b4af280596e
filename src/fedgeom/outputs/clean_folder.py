"""The folder that `fedgeom clean` fills. A hidden list says which files are fedgeom's, and no other is touched."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from fedgeom.outputs.run_folder import read_marker, refusal, remove_files, require_absent
from fedgeom.utils.errors import InputError, quote_names
from fedgeom.utils.files import DamagedError, write_json
from fedgeom.utils.progress import Progress

FORMAT = 1


class CleanFolder:
    """A folder for one corrected data set. Readers pass over its hidden files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._list = path / ".fedgeom-clean.json"
        self._staging = path / ".fedgeom-staging"

    def holds(self, digest: str, overwrite: bool) -> bool:
        """Return whether the data set with this `digest` is already here and is to stay. Refuse any other content."""
        if not self._list.exists():
            if other := next((path for path in self.path.glob("*") if not path.name.startswith(".")), None):
                raise InputError(f"{self.path} already holds {other.name}. Name a new or empty folder with --out.")
            return False
        if overwrite:
            with suppress(DamagedError):  # A later release's list is still refused.
                self._listed()
            return False
        recorded = read_marker(self._list, FORMAT, {"files": list}).get("digest")
        if recorded not in (digest, None):
            raise refusal(self.path, "holds the result of other data or other corrections")
        return recorded == digest and all(map(Path.exists, self._listed()))

    @contextmanager
    def replacing(
        self, files: Mapping[str, Callable[[Path], object]], digest: str, progress: Progress
    ) -> Iterator[Path]:
        """Write the files aside and yield their folder. Unless the caller raises, they then replace the old ones."""
        targets = [self.path / name for name in files]
        try:
            earlier = self._listed()
        except DamagedError:
            earlier = targets
            self._warn_of_others(targets, progress)
        require_absent([*set(targets).difference(earlier)])
        shutil.rmtree(self._staging, ignore_errors=True)
        try:
            with progress.bar("Writing", len(files)) as show:
                for done, (name, write) in enumerate(files.items(), 1):
                    (self._staging / name).parent.mkdir(parents=True, exist_ok=True)
                    write(self._staging / name)
                    show(done)
            yield self._staging
            # With no digest, the list tells the same command to start again after a kill.
            self._write_list([*earlier, *targets], digest=None)
            remove_files(earlier, below=self.path)
            for name, target in zip(files, targets, strict=True):
                target.parent.mkdir(parents=True, exist_ok=True)
                (self._staging / name).replace(target)
            self._write_list(targets, digest)
        finally:
            shutil.rmtree(self._staging, ignore_errors=True)

    def _warn_of_others(self, targets: list[Path], progress: Progress) -> None:
        others = (path.relative_to(self.path) for path in {*self.path.rglob("*")} - {*targets} if path.is_file())
        if names := sorted(path.as_posix() for path in others if not path.parts[0].startswith(".")):
            progress.warn(
                f"The list of fedgeom's files in {self.path} was damaged, so {quote_names(names)} may be yours, or "
                "left from an earlier copy with other labels. They were kept. Remove any that are not yours."
            )

    def _listed(self) -> list[Path]:
        names = map(str, read_marker(self._list, FORMAT, {"files": list})["files"] if self._list.exists() else [])
        return [self.path / name for name in names if not (Path(name).is_absolute() or ".." in Path(name).parts)]

    def _write_list(self, files: list[Path], digest: str | None) -> None:
        names = sorted({path.relative_to(self.path).as_posix() for path in files})
        write_json(self._list, {"format": FORMAT, "digest": digest, "files": names})
