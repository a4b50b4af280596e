"""Sizes past which input is refused at once. Each is far above real use; docs/data.md lists them."""

import zipfile

from fedgeom.utils.errors import InputError

PIXELS = 150_000_000
ASPECT_RATIO = 1_000
IMAGE_BYTES = 2**30
COLUMNS = 10_000
CLASSES = 2_000
SITES = 10_000
TEXT_BYTES = 2**30
XLSX_BYTES = 2**29
NPZ_BYTES = 2**33
ARCHIVE_BYTES = 2**33
PIXEL_BYTES = 2**33


def require_within(count: int, limit: int, subject: str, unit: str, remedy: str) -> None:
    """Raise an `InputError` if `subject` has a `count` of some `unit` that is over the `limit`."""
    if count > limit:
        raise InputError(f"{subject} has {count:,} {unit}, and the limit is {limit:,}. {remedy}")


def require_columns(count: int, subject: str) -> None:
    """Raise an `InputError` if `subject` has too many columns."""
    require_within(count, COLUMNS, subject, "columns", "Keep only those that are needed.")


def require_unpacked(archive: zipfile.ZipFile, limit: int) -> None:
    """Raise an `InputError` if the archive declares over `limit` bytes. `zipfile` never inflates more than that."""
    size = sum(member.file_size for member in archive.infolist())
    require_within(size, limit, str(archive.filename), "bytes when unpacked", "Save it as Parquet.")
