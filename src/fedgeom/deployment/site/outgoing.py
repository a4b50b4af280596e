"""outgoing.jsonl: a line for everything that a site sends, written before it is sent."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedgeom.core.record import Record, leaves, size_in_bytes
from fedgeom.engines.remote.messages import header_of
from fedgeom.utils.lazy import torch

FORMAT = 1


def log_answer(path: Path, answer: Record, size: int, stage: str | None, fewest_rows: int | None) -> None:
    """Append a line for an answer of `size` bytes. It gives each tensor's shape, and the value of anything else."""

    def described(name: tuple[str, ...], leaf: Any) -> Record:
        what = {"shape": list(leaf.shape)} if torch.is_tensor(leaf) else {"shape": [], "value": leaf}
        return {"field": "/".join(name), **what, "bytes": size_in_bytes({"": leaf})}

    header = header_of(answer)
    fields = [described(name, leaf) for name, leaf in leaves(answer) if name[0] not in header]
    when = datetime.now(UTC).isoformat(timespec="seconds")
    line = {
        "format": FORMAT,
        "time": when,
        **header,
        "stage": stage,
        "fewest_rows": fewest_rows,
        "bytes": size,
        "fields": fields,
    }
    with path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        was_cut_short = file.read(1) not in (b"", b"\n")  # As by a full disk. That line's message was never sent.
        file.write(b"\n" * was_cut_short + json.dumps(line).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())
