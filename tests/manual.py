"""Follow a page of the manual as a reader would, in a temporary folder.

    @follows("docs/tutorial.md")                     # Every block, or name some: "fedgeom predict", "import json"
    def test_the_tutorial(reader):
        write_table(reader.folder / "north.npz", blobs())
        reader.flags["fit"] = ["--set", "train.rounds=2"]
        assert "accuracy" in reader.run()

A block is named by any piece of its text that no other block of the page has. The test fails unless it runs every
block that `follows` names, and tests/docs/test_all_pages.py fails if a block is in no test.

Shell blocks run in bash, but `fedgeom` and `python` run in the test's process, because a new one takes seconds to
import PyTorch. Python blocks share one namespace. A block whose fence has `title="capped.py"` is saved as that file.
"""

import contextlib
import io
import os
import re
import runpy
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

from fedgeom.cli import main

ROOT = Path(__file__).parents[1]
PAGES = sorted(path.relative_to(ROOT).as_posix() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
SHELL = ("sh", "bash")
_FOR_READING = ("text", "json", "csv", "mermaid")
_COMMAND = re.compile(r"^(\$ |(\w+=\S+ )*(fedgeom (?!\d)|python3? |pip |make |pytest\b))", re.MULTILINE)

# `_in_test` gives a command to the test's process, and waits for its output and exit status.
_PRELUDE = """
set -eo pipefail
_in_test() {{
    printf '%s\\0' "$@" > "{box}/words"; env -0 > "{box}/environment"; cat > "{box}/stdin"
    echo >&{asks}; read -r status <&{answers}
    cat "{box}/stdout"; cat "{box}/stderr" >&2; return "$status"
}}
"""
_SHORTCUTS = """
fedgeom() { _in_test fedgeom "$@"; }
python() { case $1 in -?*) command python "$@";; *) _in_test python "$@";; esac; }
"""


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    title: str | None
    text: str

    @property
    def is_runnable(self):
        """False for output and pseudocode. Commands count even in a fence that says `text`."""
        return self.language not in _FOR_READING or bool(_COMMAND.search(self.text))

    def __str__(self):
        return f"{self.page}:{self.line} ({self.language}) {self.text.partition(chr(10))[0][:70]}"


def blocks(page, language=None):
    text = (ROOT / page).read_text()
    found = [
        Block(
            page,
            text.count("\n", 0, fence.start()) + 1,
            fence["language"],
            fence["title"],
            textwrap.dedent(fence["text"]),
        )
        for fence in re.finditer(
            r'^ *```(?P<language>\w*)(?: title="(?P<title>.*?)")?[^\n]*\n(?P<text>.*?)^ *```$', text, re.M | re.S
        )
    ]
    return [each for each in found if language in (None, each.language)]


def block(page, piece):
    found = [each for each in blocks(page) if piece in each.text or piece == each.title]
    found = [each for each in found if each.title == piece] or [each for each in found if each.is_runnable] or found
    assert len(found) == 1, f"{piece!r} should be in one block of {page}, but is in {list(map(str, found))}"
    return found[0]


def selected(page, *pieces, skip=()):
    """The blocks that the pieces name, in their order, or else all of the page's runnable ones."""
    chosen = [block(page, piece) for piece in pieces] or [each for each in blocks(page) if each.is_runnable]
    skipped = [block(page, piece) for piece in skip]
    return [each for each in chosen if each not in skipped]


def follows(page, *pieces, skip=()):
    """Mark a test as running these blocks. It must take the fixture `reader`."""
    return pytest.mark.follows(page, *pieces, skip=skip)


class Reader:
    def __init__(self, folder, page, *pieces, skip=()):
        self.folder, self.page = folder, page
        self.waiting = selected(page, *pieces, skip=skip)
        self.names = {"__name__": "__main__"}
        """The namespace of the Python blocks."""
        self.flags = {}
        """Words to append to a `fedgeom` subcommand, by its name."""
        self.replace = {}
        """Text to substitute in every block, to shrink an example."""
        self.real_processes = False
        """Start every command as its own process, as one that runs in the background needs."""
        self._environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PWD": str(folder),
        }

    def run(self, through=None):
        """Run the waiting blocks in order, or only up to and including a named one, and return what they print."""
        count = self.waiting.index(block(self.page, through)) + 1 if through else len(self.waiting)
        due, self.waiting = self.waiting[:count], self.waiting[count:]
        return "".join(map(self._run, due))

    def take(self, piece):
        """Return a block's text for the test to use in its own way, such as a fragment of a settings file."""
        self.waiting.remove(taken := block(self.page, piece))
        return self._shrunk(taken.text)

    def shell(self, script):
        """Run commands in bash, and return their output and errors. The folder and exported variables carry over."""
        (asked, asks), (answers, answered) = os.pipe(), os.pipe()
        with tempfile.TemporaryDirectory() as box, tempfile.TemporaryFile("w+") as output:
            prelude = _PRELUDE.format(box=box, asks=asks, answers=answers) + ("" if self.real_processes else _SHORTCUTS)
            bash = subprocess.Popen(
                ["bash", "-c", f"{prelude}{script}\n_in_test end"],
                cwd=self._environment["PWD"],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=(asks, answers),
            )
            os.close(asks), os.close(answers)
            with bash, os.fdopen(asked) as requests, os.fdopen(answered, "w") as replies:
                for _ in requests:
                    words = Path(box, "words").read_text().split("\0")[:-1]
                    print(self._serve(words, Path(box)), file=replies, flush=True)
                    if words == ["end"]:
                        break
            output.seek(0)
            printed = output.read()
        assert bash.returncode == 0, f"{script}\n{printed}"
        return printed

    def _shrunk(self, text):
        for old, new in self.replace.items():
            text = text.replace(old, str(new))
        return text

    def _run(self, shown):
        text = self._shrunk(shown.text)
        if shown.title:
            Path(self._environment["PWD"], shown.title).write_text(text)
            return ""
        if shown.language in SHELL:
            return self.shell(text)
        assert shown.language == "python", f"{shown}: make it `sh`, give it a title, or use `reader.take`"
        with _as_process(self._environment), contextlib.redirect_stdout(io.StringIO()) as output:
            exec(compile("\n" * shown.line + text, str(ROOT / shown.page), "exec"), self.names)
        return output.getvalue()

    def _serve(self, words, box):
        environment = dict(entry.split("=", 1) for entry in (box / "environment").read_text().split("\0")[:-1])
        with (
            (box / "stdout").open("w") as stdout,
            (box / "stderr").open("w") as stderr,
            contextlib.redirect_stdout(stdout),
            contextlib.redirect_stderr(stderr),
            _as_process(environment),
        ):
            try:
                if words[0] == "end":
                    self._environment = environment
                elif words[0] == "fedgeom":
                    sys.argv = [*words, *map(str, self.flags.get(words[1], ()))]
                    main()
                else:
                    sys.argv = words[1:]
                    sys.path.insert(0, str(Path(words[1]).resolve().parent))
                    runpy.run_path(str(box / "stdin") if words[1] == "-" else words[1], run_name="__main__")
            except SystemExit as end:
                if isinstance(end.code, str):
                    print(end.code, file=stderr)
                    return 1
                return end.code or 0
        return 0


@contextlib.contextmanager
def _as_process(environment):
    with (
        contextlib.chdir(environment["PWD"]),
        mock.patch.dict(os.environ, environment),
        mock.patch.object(sys, "argv", ["python"]),
        mock.patch.object(sys, "path", [environment["PWD"], *sys.path]),
    ):
        yield
