"""The pages on studies, on writing a method, and on the output."""

import re
import subprocess
import sys
import tomllib

import manual
from helpers import rows_of, same, simulate
from manual import ROOT, follows

from fedgeom.config.study import Study, parse_assignments
from fedgeom.simulation.presets import open_study


def blocks(page, language):
    return [each.text for each in manual.blocks(page, language)]


@follows("docs/first-study.md")
def test_the_researchers_tutorial_ends_in_a_table(reader):
    reader.replace = {"rounds = 15": "rounds = 2", "[0, 1, 2]": "[0, 1]"}
    table = reader.run()
    assert all(word in table for word in ("capped", "fedrg", "pairflip", r"\pm"))
    assert [row["status"] for row in rows_of(reader.folder / "results/results.csv")] == ["done"] * 24


def test_the_method_in_the_how_to_passes_the_tests_shown_there(tmp_path):
    method, tests, *_ = blocks("docs/own-method.md", "python")
    (tmp_path / "capped.py").write_text(method)
    (tmp_path / "test_capped.py").write_text(tests)
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert "14 passed" in done.stdout, done.stdout


def test_the_momentum_in_the_how_to_acts_and_stays_at_the_coordinator(tmp_path):
    method, _, momentum, _ = blocks("docs/own-method.md", "python")
    (path := tmp_path / "own.py").write_text(
        method.replace("[CappedRounds(task, self.cap)]", "[MomentumRounds(task)]") + momentum
    )
    ours, plain = simulate(f"{path}:Capped"), simulate("fedavg")
    assert not same(ours.model, plain.model)
    assert ours.ledger.bytes_down == plain.ledger.bytes_down


def test_every_study_shown_is_valid():
    assert len(Study(tomllib.loads(blocks("docs/simulation.md", "toml")[0]), ROOT).runs()) == 30
    assert len(open_study(tomllib.loads(blocks("docs/simulation.md", "toml")[-2])).runs()) == 2
    for path in ROOT.glob("examples/*.toml"):
        suggested = re.findall(r"--set (\S+)", path.read_text())
        assert len(open_study(path).with_overrides(parse_assignments(suggested)).runs()) > 1
