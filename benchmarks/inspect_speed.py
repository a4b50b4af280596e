"""The time and memory of `fedgeom inspect` on many image files, in several layouts.

    python benchmarks/inspect_speed.py [--files N]

The files are tiny and newly written, so this measures fedgeom and not a cold disk. It needs Linux.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from PIL import Image

CLASSES, IMAGES_PER_PATIENT = 20, 10


def write_layouts(folder: Path, files: int) -> dict[str, list[str]]:
    """Write one set of images, and tables and an archive of them. Return the arguments that read each layout."""
    Image.new("RGB", (8, 8)).save(content := io.BytesIO(), "JPEG")
    patients = (number // IMAGES_PER_PATIENT for number in range(files))
    rows = [(f"kind {chr(97 + patient % CLASSES)}", patient, f"IMG_{at:07}") for at, patient in enumerate(patients)]
    with zipfile.ZipFile(folder / "site.zip", "w") as archive:
        for label, patient, name in rows:
            archive.writestr(f"{label}/patient_{patient}/{name}.jpg", content.getvalue())
        archive.extractall(folder / "download" / "site")
    paths = (f"site/{label}/patient_{patient}/{name}.jpg,{label}\n" for label, patient, name in rows)
    (folder / "paths.csv").write_text("image,label\n" + "".join(f"download/{line}" for line in paths))
    ids = (f"{name},{patient % 70},{label}\n" for label, patient, name in rows)
    (folder / "download" / "ids.csv").write_text("image_id,age,label\n" + "".join(ids))
    return {
        "class folders": ["download/site"],
        "a zip of them": ["site.zip"],
        "a table of paths": ["paths.csv"],
        "a table of ids, whose files are searched for": ["download/ids.csv"],
        "a folder with such a table": ["download", "--set", "data.label_file=ids.csv"],
    }


def measure(folder: Path, arguments: list[str], files: int) -> str:
    """Run the command in a process of its own, and return its times and its peak memory."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "fedgeom", "inspect", *arguments, "--json"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        assert process.stdout
        found = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    assert found["sites"][0]["rows"] == files
    seconds, processor = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return f"{seconds:.1f} s | {processor:.1f} s | {usage.ru_maxrss * 1024 / 1e6:.0f} MB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--files", type=int, default=100_000)
    count = parser.parse_args().files
    with tempfile.TemporaryDirectory() as scratch:
        print("| Layout | Elapsed | CPU | Peak memory |\n|---|---|---|---|")
        for layout, arguments in write_layouts(Path(scratch), count).items():
            print(f"| {layout} | {measure(Path(scratch), arguments, count)} |", flush=True)
