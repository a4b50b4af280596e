"""outgoing.jsonl: a line for everything that a site sends, written before it is sent."""

import json
import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedgeom.core.record import Record, leaves, size_in_bytes
from fedgeom.engines.remote.messages import header_of
from fedgeom.utils.errors import InputError
from fedgeom.utils.files import parse_versioned
from fedgeom.utils.lazy import torch

FORMAT = 1


def log_answer(path: Path, answer: Record, size: int, notes: Record) -> None:
    """Append a line for an answer of `size` bytes. It gives each tensor's shape, and the value of anything else.

    The `notes` may have the answer's `stage` and `fewest_rows`, and for a handshake the `plan` and the `policy`.
    """

    def described(name: tuple[str, ...], leaf: Any) -> Record:
        what = {"shape": list(leaf.shape)} if torch.is_tensor(leaf) else {"shape": [], "value": leaf}
        return {"field": "/".join(name), **what, "bytes": size_in_bytes({"": leaf})}

    header = header_of(answer)
    fields = [described(name, leaf) for name, leaf in leaves(answer) if name[0] not in header]
    when = datetime.now(UTC).isoformat(timespec="seconds")
    line: Record = {
        "format": FORMAT,
        "time": when,
        **header,
        "stage": notes.get("stage"),
        "fewest_rows": notes.get("fewest_rows"),
        **{name: notes[name] for name in ("plan", "policy") if name in notes},
        "bytes": size,
        "fields": fields,
    }
    try:
        with path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            was_cut_short = file.read(1) not in (b"", b"\n")
            file.write(b"\n" * was_cut_short + json.dumps(line).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        error.filename = str(path)  # A failed write does not name its file.
        raise


def read_log(path: Path) -> list[Record]:
    """Return the log's lines. One that was cut short, as by a full disk, is left out: its answer was never sent."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Name the --out of `fedgeom site`.")
    lines = []
    for text in path.read_bytes().splitlines():
        with suppress(json.JSONDecodeError):
            json.loads(text)
            lines.append(parse_versioned(text, path, FORMAT))
    return lines
