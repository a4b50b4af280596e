"""From invitations to audits: the commands of docs/deployment.md, for three sites of Office-Caltech images.

    python benchmarks/deployment.py DATA [--port N]

DATA holds images/office_caltech10; docs/results.md says how to build it. It needs the extra `[flower]` and
nginx. Everything runs on this machine, on loopback, with an empty cache of embeddings.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import pyarrow.parquet as pq
from common import show

SITES = {"north": ["amazon"], "south": ["caltech"], "west": ["dslr", "webcam"]}
HOW_TO = Path(__file__).parents[1] / "docs" / "deployment.md"


def write_folders(table: Path, scratch: Path) -> list[str]:
    """Returns the classes."""
    rows = pq.read_table(table).to_pylist()
    for number, row in enumerate(rows):
        site = next(name for name, domains in SITES.items() if row["domain"] in domains)
        (folder := scratch / site / "images" / row["label"]).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.jpg").write_bytes(row["image"]["bytes"])
    return sorted({row["label"] for row in rows})


def main(data: Path, port: int, scratch: Path) -> None:
    classes = write_folders(data / "images/office_caltech10/train.parquet", scratch)
    script = "".join(re.findall(r"```sh\n(.*?)```", HOW_TO.read_text(), re.DOTALL))
    script = script.replace("fed.example.org:8443", f"127.0.0.1:{port}").replace("backpack,bike,mug", ",".join(classes))
    init, invite, fingerprint, approve, start, join, status = (
        re.search(rf"^fedgeom (coordinator )?{command} .*", script, re.MULTILINE)[0]
        for command in ("init", "invite", "fingerprint", "approve", "start", "site", "status")
    )
    environment = os.environ | {"FEDGEOM_CACHE": str(scratch / "cache"), "OMP_NUM_THREADS": "1"}

    with ExitStack() as running:

        def launch(line: str, site: str = "north", where: Path = scratch, out: IO = sys.stderr) -> subprocess.Popen:
            command = [sys.executable, "-m", *shlex.split(line.replace("north", site))]
            process = running.enter_context(subprocess.Popen(command, cwd=where, env=environment, stdout=out))
            running.callback(process.kill)
            return process

        def finish(*processes: subprocess.Popen[bytes]) -> None:
            if any(process.wait() for process in processes):
                sys.exit("A command failed.")

        began = time.monotonic()
        finish(launch(init))
        for site in SITES:
            finish(launch(invite, site))
            (scratch / f"{site}.invitation").rename(scratch / site / f"{site}.invitation")
        with (scratch / "peers.txt").open("ab") as peers:
            finish(*(launch(fingerprint, site, scratch / site, peers) for site in SITES))
        for site in SITES:
            shutil.copy(scratch / "peers.txt", scratch / site)
            shutil.copy(scratch / site / f"{site}.request", scratch)
            finish(launch(approve, site))
        coordinator = launch(start)
        sites = {site: launch(join, site, scratch / site) for site in SITES}
        finish(launch(status), *sites.values(), coordinator)
        seconds = time.monotonic() - began

    summary = json.loads((scratch / "run/summary.json").read_text())
    audited = sum(len(path.read_text().splitlines()) - 1 for path in scratch.glob("*/results/sites/*/audit.csv"))
    line = [f"{seconds:.0f}", f"{summary['seconds']:.0f}", str(summary["exchanges"]), f"{audited:,}"]
    show(["Seconds in all", "Of those, in exchanges", "Exchanges", "Rows audited"], [line])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--port", type=int, default=18443)
    with tempfile.TemporaryDirectory() as folder:
        main(**vars(parser.parse_args()), scratch=Path(folder))
