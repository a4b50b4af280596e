"""Show that a change to the code left the numbers alone.

    python scripts/compare_runs.py record DIR [CASE...]     before the change
    python scripts/compare_runs.py check DIR [CASE...]      after it

Both make the seeded runs of `fixed_runs.py` with whichever fedgeom is importable. `record` stores their files in DIR.
`check` lists each file that differs from the stored one, and then exits with 1. Run both on the same machine with the
same libraries, since others round differently.

Files are compared byte for byte, once times, the working folder's path, and a deployment's id and port are masked.
Parquet files hold that path in encoded form, so their schema, metadata and exact values are compared instead.
Reports and charts are left out, but the data behind them is not.
"""

import argparse
import csv
import io
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

ENVIRONMENT = {
    # Another number of threads would round differently.
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    # Nothing may reach the network.
    "HF_HUB_OFFLINE": "1",
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
LEFT_OUT = (".*", "report.html", "*.svg", "*.pdf")
MASKS = (
    rb'("seconds": )[\d.e-]+',
    rb'("field": "seconds", "shape": \[\], "value": )[\d.e-]+',
    rb'("fewest_rows": \w+, "bytes": )\d+',  # A whole message's size counts the digits of a time. Its fields' do not.
    rb'("time": )"[^"]+"',
    rb'("(?:deployment|run|id)": )"[0-9a-f]{32}"',
    rb"(127\.0\.0\.1:)\d+",
)
"""In JSON files, whatever follows the group in each pattern cannot repeat."""

Files = dict[str, bytes]


def make_files(case: Callable[[], None]) -> Files:
    """Run a case in a new folder with an empty cache, and return its output by relative path."""
    with tempfile.TemporaryDirectory() as temporary, chdir(temporary):
        folder = Path.cwd()
        os.environ.update(FEDGEOM_CACHE=str(folder / "cache"), FLWR_HOME=str(folder / "flower"))
        for name in ("in", "out"):
            (folder / name).mkdir()
        case()
        return {name: repeatable(name, content, folder) for name, content in read_files(folder / "out").items()}


def read_files(folder: Path) -> Files:
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file() and not any(map(path.match, LEFT_OUT)))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def repeatable(name: str, content: bytes, working_folder: Path) -> bytes:
    """Return a file's content with everything masked that differs between two runs of the same code."""
    if name.endswith(".parquet"):
        content = parquet_as_text(content)
    elif name.endswith("results.csv"):
        content = without_seconds(content)
    elif name.endswith((".json", ".jsonl")):
        for pattern in MASKS:
            content = re.sub(pattern, rb"\1*", content)
    return content.replace(bytes(working_folder), b"*")


def parquet_as_text(content: bytes) -> bytes:
    import pyarrow.parquet as pq  # It loads NumPy, which must wait until the threads are pinned.

    table = pq.ParquetFile(io.BytesIO(content)).read()
    lines = [table.schema.remove_metadata(), table.schema.metadata, *table.to_pylist()]
    return "\n".join(map(str, lines)).encode()


def without_seconds(content: bytes) -> bytes:
    header, *rows = csv.reader(io.StringIO(content.decode()))
    for row in rows:
        row[header.index("seconds")] = "*"
    text = io.StringIO()
    csv.writer(text).writerows([header, *rows])
    return text.getvalue().encode()


def write_files(folder: Path, files: Files) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def differences(recorded: Files, made: Files) -> list[str]:
    """Describe each file that is missing, new or changed."""
    found = [f"{name} is missing" for name in recorded if name not in made]
    found += [f"{name} is new" for name in made if name not in recorded]
    changed = (name for name in recorded if name in made and recorded[name] != made[name])
    return found + [f"{name} differs{first_change(name, recorded[name], made[name])}" for name in changed]


def first_change(name: str, old: bytes, new: bytes) -> str:
    if name.endswith(".safetensors"):
        return ""
    place = next((place for place, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
    around = slice(max(0, place - 40), place + 20)
    return f": {old[around].decode(errors='replace')!r} became {new[around].decode(errors='replace')!r}"


def main() -> int:
    os.environ.update(ENVIRONMENT)
    if paths := os.environ.get("PYTHONPATH"):  # The commands start in other folders, and must find the same fedgeom.
        os.environ["PYTHONPATH"] = os.pathsep.join(str(Path(path).resolve()) for path in paths.split(os.pathsep))

    # The libraries read the environment when they are imported.
    from fixed_runs import CASES

    import fedgeom

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=("record", "check"))
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"Any of {', '.join(CASES)}. By default, all.")
    arguments = parser.parse_args()
    names, recording = arguments.cases or list(CASES), arguments.action == "record"
    for name in names:
        if name not in CASES:
            parser.error(f"There is no case {name!r}. The cases are {', '.join(CASES)}.")
        if recording and (arguments.folder / name).exists():
            parser.error(f"{arguments.folder / name} exists. Remove it, or record into another folder.")
        if not recording and not (arguments.folder / name).is_dir():
            parser.error(f"The case {name!r} has not been recorded in {arguments.folder}.")

    print(f"Using {Path(fedgeom.__file__).parent}", flush=True)
    failed = False
    for name in names:
        began, found = time.monotonic(), []
        files = make_files(CASES[name])
        if recording:
            write_files(arguments.folder / name, files)
        else:
            found = differences(read_files(arguments.folder / name), files)
        verdict = "recorded" if recording else f"{len(found)} DIFFERENT" if found else "all the same"
        print(f"{name}: {len(files)} files, {verdict} ({time.monotonic() - began:.0f} s)", flush=True)
        for difference in found:
            print(f"  {name}/{difference}", flush=True)
        failed |= bool(found)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
