"""The command line. `main` is its entry point, and turns errors into messages and exit statuses."""

import errno
import io
import sys

from fedgeom.cli.commands import app
from fedgeom.utils.errors import FedgeomError, InputError
from fedgeom.utils.text import printable


def main() -> None:
    """Run the command in `sys.argv`. The exit status is 2 for bad input or settings, and 1 for any other failure."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A class's name must not end a run on a narrow terminal encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="fedgeom")
    except (FedgeomError, OSError) as error:
        lines = error._lines if isinstance(error, FedgeomError) else [_explained(error)]
        print("Error:", "\n".join(map(printable, lines)), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except MemoryError:
        sys.exit("Error: This machine ran out of memory. Use less data, or smaller settings.")


def _explained(error: OSError) -> str:
    cause = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    return f"{cause} Make room, and give the same command again." if is_full else cause
