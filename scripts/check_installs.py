"""Install fedgeom as users do, into clean environments outside the checkout, and put each to work.

    python scripts/check_installs.py [--oldest PYTHON] [--newest PYTHON] [--only NUMBER]...
    python scripts/check_installs.py --reuse

It needs uv on the PATH, and downloads PyTorch three times. The git URL gives the last commit, and the wheel the
working tree. Every case runs the demo, a fit on images, and a command for each extra: that must work if
the extra is there, and otherwise name the command that installs it.

With --reuse, only fedgeom itself is installed, and its dependencies are borrowed from the Python that runs this script.
That checks the packaging in a few minutes, but not the declared dependencies.
"""

import argparse
import csv
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1].resolve()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
USES = {
    "onnx": "fedgeom export run --out model.onnx",
    "ray": "fedgeom run study.toml --out results --engine ray --workers 1",
    "tensorboard": "fedgeom run study.toml --out logged --tensorboard logs",
    "flower": "fedgeom coordinator init federation --address 127.0.0.1:8443 --classes a,b",
}
IMPORTS = {
    "flower": "import fedgeom.deployment.site.join, fedgeom.deployment.coordinator.transport",
    "peers": "import cleanlab.filter, flwr.simulation",
    "datasets": "import datasets, fedgeom\n"
    "fedgeom.load('run').predict(datasets.Dataset.from_parquet('sites/east.parquet', cache_dir='cache'))",
}
FROM_PYTHON = """
import fedgeom, sklearn.datasets
x, y = sklearn.datasets.load_wine(return_X_y=True)
assert fedgeom.FedJointClassifier().fit(x, y).score(x, y) > 0.9
assert "north" in fedgeom.Run("run")._repr_html_()
"""
STUDY = """
methods = ["sce"]
data.train = "sites/east.parquet"
encoder.image_size = 28
split.sites = 2
train.rounds = 2
report.pages = false
"""


class Case(NamedTuple):
    python: str
    source: str
    extras: tuple[str, ...] = ()
    lowest: bool = False


EVERY_EXTRA = ("datasets", "flower", "onnx", "ray", "tensorboard")
CASES = [
    Case("oldest", "wheel"),
    Case("oldest", "git", ("flower",)),
    Case("oldest", "wheel", ("ray",)),
    Case("oldest", "wheel", lowest=True),
    Case("oldest", "wheel", EVERY_EXTRA, lowest=True),
    Case("newest", "git"),
    Case("newest", "wheel", ("datasets",)),
    Case("newest", "wheel", (*EVERY_EXTRA, "peers")),
]
"""The first goes on to install `onnx` alone, by the command that fedgeom prints."""
REUSING = [Case("current", "wheel"), Case("current", "git")]


class Place:
    """An empty folder, and the only environment on its PATH."""

    def __init__(self, folder: Path, reuse: bool) -> None:
        self.folder = folder
        inherited = {name: own for name, own in os.environ.items() if not name.startswith("PYTHON")}
        self._environment = inherited | {
            "PATH": f"{folder / 'venv' / 'bin'}{os.pathsep}{os.defpath}",
            "VIRTUAL_ENV": str(folder / "venv"),
            "FEDGEOM_CACHE": str(folder / "cache"),
        }
        if not reuse:  # The cases share most of their modules. Borrowed ones are compiled already.
            self._environment["PYTHONPYCACHEPREFIX"] = str(folder.with_name("bytecode"))

    def do(self, command: str | list[str], status: int = 0) -> str:
        options = {"cwd": self.folder, "env": self._environment, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(command, shell=isinstance(command, str), text=True, check=False, **options)
        if done.returncode != status or "Traceback" in done.stdout:
            raise ChildProcessError(f"{command} ended with {done.returncode}:\n{done.stdout[-3000:]}")
        return done.stdout


def install(place: Place, case: Case, uv: str, python: str, address: str) -> None:
    wanted = [f"fedgeom[{','.join(case.extras)}] @ {address}" if case.extras else f"fedgeom @ {address}"]
    if case.lowest:  # uv lowers only what is asked for by name.
        wanted += ["--resolution=lowest-direct", *PROJECT["dependencies"]]
        wanted += [name for extra in case.extras for name in PROJECT["optional-dependencies"][extra]]
    place.do([uv, "venv", "--seed", "--python", python, "venv"])
    place.do([uv, "pip", "install", *wanted])


def install_alone(place: Place, uv: str, address: str) -> None:
    """A .pth file lends this environment's packages, but not its own .pth files, so no editable fedgeom is seen."""
    place.do([uv, "venv", "--python", sys.executable, "venv"])
    place.do([uv, "pip", "install", "--no-deps", f"fedgeom @ {address}"])
    (package_folder(place).parent / "borrowed.pth").write_text(sysconfig.get_path("purelib"))


def package_folder(place: Place) -> Path:
    """Return where the place's Python finds fedgeom, which must be within the place."""
    script = "import importlib.util; print(importlib.util.find_spec('fedgeom').origin)"
    if not (found := Path(place.do(["python", "-c", script]).strip())).resolve().is_relative_to(place.folder.resolve()):
        raise ChildProcessError(f"fedgeom is imported from {found}, not from the installation.")
    return found.parent


def require_every_file(place: Place) -> int:
    """Check that every tracked file of the package is installed, such as templates and presets, and count them."""
    listing = ["git", "-C", str(ROOT / "src" / "fedgeom"), "ls-tree", "-r", "--name-only", "HEAD"]
    names, folder = subprocess.check_output(listing, text=True).splitlines(), package_folder(place)
    if missing := [name for name in names if not (folder / name).exists()]:
        raise ChildProcessError(f"The installation lacks {missing}.")
    return len(names)


def put_to_work(place: Place, case: Case) -> str:
    files = require_every_file(place)
    place.do("fedgeom demo")
    with (place.folder / "demo-output" / "results.csv").open() as file:
        accuracy = {row["method"]: float(row["accuracy"]) for row in csv.DictReader(file)}["fedjoint"]
    if accuracy < 0.9:
        raise ChildProcessError(f"In the demo, fedjoint reached only {accuracy:.1%}.")
    place.do(["python", str(ROOT / "examples" / "make_sites.py"), "sites"])
    place.do("fedgeom fit sites/north sites/south.xlsx sites/east.parquet --image-size 28 --out run")
    place.do("fedgeom predict run/model sites/east.parquet --out labels.csv")
    place.do(["python", "-c", FROM_PYTHON])
    summary = f"{files} files; the demo reaches {accuracy:.1%}"
    if case in REUSING:  # Which extras it has is not up to the case.
        return summary
    (place.folder / "study.toml").write_text(STUDY)
    for extra, command in USES.items():
        said = place.do(command, status=0 if extra in case.extras else 2)
        if extra not in case.extras:
            if not (remedy := re.search(rf'Install it with: (.* -m pip install "fedgeom\[{extra}\]")', said)):
                raise ChildProcessError(f"{command} does not say how to install its extra:\n{said}")
            if extra == "onnx" and case == CASES[0]:
                place.do(f"{remedy[1]} && {command}")
    for extra in IMPORTS.keys() & case.extras:
        place.do(["python", "-c", IMPORTS[extra]])
    versions = re.findall(r"^(?:torch|transformers|numpy|pillow)==\S+", place.do("pip freeze"), re.MULTILINE)
    return f"{place.do('python --version').strip()}, {', '.join(versions)}; {summary}"


def main(oldest: str, newest: str, only: list[int] | None, reuse: bool) -> None:
    uv, failed = shutil.which("uv") or sys.exit("This needs uv: pip install uv"), False
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([uv, "build", "--quiet", "--out-dir", scratch, ROOT], check=True)
        addresses = {"wheel": next(Path(scratch).glob("*.whl")).as_uri(), "git": f"git+{ROOT.as_uri()}"}
        cases = REUSING if reuse else CASES
        for number in only or range(len(cases)):
            case, place = cases[number], Place(Path(scratch, "place"), reuse)
            place.folder.mkdir()
            try:
                if reuse:
                    install_alone(place, uv, addresses[case.source])
                else:
                    install(place, case, uv, oldest if case.python == "oldest" else newest, addresses[case.source])
                print(f"{number} {case}: works, with {put_to_work(place, case)}", flush=True)
            except ChildProcessError as error:
                failed = True
                print(f"{number} {case}: FAILED. {error}", flush=True)
            shutil.rmtree(place.folder)
    sys.exit(failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--oldest", default="3.11", help="a version, or the path of a Python")
    parser.add_argument("--newest", default="3.14")
    parser.add_argument("--only", action="append", type=int, choices=range(len(CASES)))
    parser.add_argument("--reuse", action="store_true", help="borrow this environment's dependencies")
    main(**vars(parser.parse_args()))
