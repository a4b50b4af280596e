"""Feed damaged files to the readers that are our own, under a cap on memory and time.

    python scripts/fuzz_readers.py [--cases N] [--seed N] [--keep DIR]

Each case is a small sound file with a few random changes. It must be read, or refused with an InputError. Anything
else is printed, its file is kept in --keep, and the exit status is 1. It needs Linux.
"""

import argparse
import io
import json
import random
import re
import resource
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import fedgeom
from fedgeom.config.study import Study
from fedgeom.deployment.invitations import Invitation
from fedgeom.pipeline.partition import Partitions
from fedgeom.utils.progress import Progress

SECONDS, SPARE_BYTES = 20, 2 * 2**30
STORED = Path(__file__).parents[1] / "tests" / "fixtures" / "format-1"
SCRAPS = [
    *(bytes([byte]) for byte in b"\0\xff\r\n\t,;\"'[]{}\\/.-=<&"),
    *b"nan inf -1 0 1e999 99999999999999999999 null true [] {} \\ud800 \xef\xbb\xbf".split(),
    b"9" * 5000,
    b"[" * 5000,
]
DITTO = '"'
STUDY = b"""methods = ["sce", "fedrg+ggeur"]
seeds = [0, 1]
data = {train = "data.npz", train_rows = 50}
split = {kind = "dirichlet", sites = 2, alpha = 1.0}
noise = {kind = "symmetric", rate = 0.4}
method.fedrg.clusters = 4
[sweep]
"train.rounds" = [2, 3]
"""
Reader = Callable[[Path], object]


class TooSlow(BaseException):
    """No reader's own handler may take it for a fault of the file."""


def as_site(path: Path, settings: dict[str, Any] | None = None) -> object:
    (run,) = Study({"data": {"sites": {"north": path}}}, Path()).with_overrides(settings or {}).runs()
    return Partitions(Progress(False)).of(run)


def samples(folder: Path) -> dict[str, Reader]:
    """Write a sound file of each kind. Returns their names, with what reads each."""
    shutil.copytree(STORED / "run" / "model", folder, dirs_exist_ok=True)
    for name in ("data.npz", "corrections.csv", "deployed/north.invitation"):
        shutil.copy(STORED / name, folder)
    header, rows = ["id", "a", "b", "label"], [[f"r{n}", n / 4, 7 - n, ("ant", "bär")[n % 2]] for n in range(6)]
    records = [dict(zip(header, row, strict=True)) for row in rows]
    text = "".join(",".join(map(str, row)) + "\n" for row in (header, *rows))
    (folder / "plain.csv").write_bytes(text.encode())
    (folder / "german.csv").write_bytes(text.replace(",", ";").replace(".", ",").encode("cp1252"))
    (folder / "wide.tsv").write_bytes(text.replace(",", "\t").encode("utf-16"))
    kept = [
        f"{n}%,{n * 3 if n % 4 else ''},{'xy'[n % 2]},{DITTO * (n % 5 == 4)},{'ab'[n // 3 % 2]}\n" for n in range(12)
    ]
    (folder / "kept.csv").write_text(2 * f"Ward 3\nshare,dose,kind,notes,label\n{''.join(kept)}66%,162,,,Total\n")
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, records)))
    (folder / "list.json").write_text(json.dumps([{"embedding": row[1:3], "label": row[3]} for row in rows]))
    (folder / "study.toml").write_bytes(STUDY)
    pq.write_table(pa.Table.from_pylist(records), folder / "rows.parquet")
    np.savez(folder / "arrays.npz", embedding=np.eye(6), label=[row[3] for row in rows])
    book = openpyxl.Workbook()
    for row in (header, *rows):
        book.active.append(row)
    book.save(folder / "book.xlsx")
    for number in range(4):
        Image.new("RGB", (5, 4), (60 * number, 0, 0)).save(folder / f"{number}.png")
    (folder / "images.csv").write_text("image,label\n" + "".join(f"{n}.png,{'ab'[n % 2]}\n" for n in range(4)))

    data = folder / "data.npz"
    tables = (
        "plain.csv",
        "german.csv",
        "wide.tsv",
        "kept.csv",
        "rows.jsonl",
        "list.json",
        "rows.parquet",
        "arrays.npz",
        "book.xlsx",
    )
    return dict.fromkeys(tables, as_site) | {
        "images.csv": lambda path: as_site(path, {"model.name": "resnet-small"}),
        "corrections.csv": lambda path: as_site(data, {"data.corrections": [path]}),
        "study.toml": lambda path: Study.read(path).runs(),
        "model.json": lambda _: fedgeom.load(folder).predict(data),
        "north.invitation": Invitation.read,
    }


def damaged(content: bytes, rng: random.Random) -> bytes:
    if content.startswith(b"PK") and rng.random() < 0.8:  # Or the archive's checksum would stop nearly every case.
        with zipfile.ZipFile(io.BytesIO(content)) as before, zipfile.ZipFile(out := io.BytesIO(), "w") as after:
            chosen = rng.choice([name for name in before.namelist() if "theme" not in name])
            for name in before.namelist():
                after.writestr(name, damaged(before.read(name), rng) if name == chosen else before.read(name))
        return out.getvalue()
    for _ in range(rng.choice([1, 1, 2, 5])):
        start, other = (rng.randrange(len(content) + 1) for _ in range(2))
        end = start + rng.choice([0, 1, 1, 8, 60])
        if rng.random() < 0.4 and (words := [*re.finditer(rb'"[^"]*"|[\w.]+', content)]):
            start, end = rng.choice(words).span()
        new = rng.choice([b"", rng.randbytes(end - start), content[other : other + 30], *rng.choices(SCRAPS, k=3)])
        content = content[:start] + new + content[end:]
    return content


def set_caps() -> None:
    def too_slow(*_: object) -> None:
        raise TooSlow

    signal.signal(signal.SIGPROF, too_slow)
    held = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (held + SPARE_BYTES, resource.RLIM_INFINITY))


def fuzz(cases: int, seed: int, keep: Path) -> None:
    warnings.simplefilter("ignore")
    outcomes, faults = Counter[str](), set[str]()
    with tempfile.TemporaryDirectory() as place:
        readers = {Path(place, name): read for name, read in samples(Path(place)).items()}
        for path, read in readers.items():
            read(path)
        set_caps()
        for path, read in readers.items():
            sound = path.read_bytes()
            for case in range(cases):
                path.write_bytes(content := damaged(sound, random.Random(f"{seed} {path.name} {case}")))
                signal.setitimer(signal.ITIMER_PROF, SECONDS)
                try:
                    read(path)
                    outcomes["read"] += 1
                except fedgeom.InputError:
                    outcomes["refused"] += 1
                except (Exception, TooSlow) as error:
                    outcomes["failed"] += 1
                    ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "fedgeom" in frame.filename]
                    if (fault := f"{type(error).__name__} at {ours[-1].filename}:{ours[-1].lineno}") not in faults:
                        faults.add(fault)
                        keep.mkdir(parents=True, exist_ok=True)
                        (kept := keep / f"{case}-{path.name}").write_bytes(content)
                        print(f"{kept}: {fault}: {str(error)[:100]!r}", flush=True)
                signal.setitimer(signal.ITIMER_PROF, 0)
            path.write_bytes(sound)
    print(dict(outcomes))
    sys.exit(bool(faults))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", type=int, default=1000, help="for each kind of file")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, default=Path("build/fuzz"))
    fuzz(**vars(parser.parse_args()))
