"""A user's own method: in a file, in an installed package, or as a class."""

import json
import re
import shutil
from pathlib import Path

import pytest
from helpers import blobs, cli, rows_of, write_table

import fedgeom
from fedgeom import InputError, extend

EXAMPLE = Path(__file__).parents[2] / "examples/own_method.py"


def test_the_example_is_short_and_uses_only_public_names():
    assert len(EXAMPLE.read_text().splitlines()) < 60
    assert re.findall(r"^from (fedgeom\S*)", EXAMPLE.read_text(), re.M) == ["fedgeom.extend"]


def test_a_study_names_a_file_beside_it_grows_and_notices_an_edit(tmp_path):
    folder = tmp_path / "a+b"
    write_table(folder / "data.npz", blobs())
    code = Path(shutil.copy(EXAMPLE, folder / "mine.py"))
    tables = '[data]\ntrain = "data.npz"\ntest = "data.npz"\n[train]\nrounds = 3\n[report]\npages = false\n'
    study = folder / "study.toml"
    study.write_text(f'methods = ["mine.py:Cautious", "mine.py:Cautious+ggeur"]\n{tables}[method.cautious]\nq = 0.2')
    cli("run", study, "--out", tmp_path / "out")
    assert [row["method"] for row in rows_of(tmp_path / "out/results.csv")] == ["cautious", "cautious+ggeur"]
    assert fedgeom.Run(tmp_path / "out/runs/cautious,seed=0").summary["settings"]["method"]["cautious"]["q"] == 0.2

    code.write_text(code.read_text().replace("(1 - torch", "2 * (1 - torch"))
    with pytest.raises(InputError, match=r"the file of method 'cautious' has changed"):
        fedgeom.run(study, out=tmp_path / "out")
    study.write_text(f'methods = ["fedavg"]\n{tables}')
    assert len(fedgeom.run(study, out=tmp_path / "out")) == 3


def test_an_entry_point_is_listed_and_runs_by_name(tmp_path, monkeypatch):
    shutil.copy(EXAMPLE, tmp_path / "their_package.py")
    (tmp_path / "theirs-1.dist-info").mkdir()
    (tmp_path / "theirs-1.dist-info/METADATA").write_text("Name: theirs\nVersion: 1\n")
    points = "[fedgeom.methods]\ncautious = their_package:Cautious\nbroken = missing_package:Method\n"
    (tmp_path / "theirs-1.dist-info/entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(tmp_path)
    listed = {method["name"]: method for method in json.loads(cli("methods", "--json").stdout)}
    assert listed["cautious"]["settings"]["q"] == 0.7
    assert "cannot be imported" in listed["broken"]["summary"]
    cli("fit", write_table(tmp_path / "site.npz", blobs()), "--method", "cautious+ccvr", "--out", tmp_path / "out")


class Noisier(extend.Method):
    name = "noisier"

    def stages(self, task):
        return [extend.Rounds(task)]


class Nameless(extend.Method):
    def stages(self, task):
        return []


class Unfinished(extend.Method):
    name = "unfinished"


class Usurper(Noisier):
    name = "fedavg"


class Twice(Noisier):
    def stages(self, task):
        return [extend.Rounds(task), extend.Rounds(task)]


class Shadowing(Noisier):
    rounds: int = 3


def test_a_class_is_taken_from_python(tmp_path):
    assert (
        fedgeom.fit([blobs()], method=Noisier, out=tmp_path, settings={"train.rounds": 1}).summary["method"]
        == "noisier"
    )


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (Nameless, "needs a name"),
        (Unfinished, "must define stages"),
        (Usurper, "already a method named 'fedavg'"),
        (Twice, "Two stages of noisier are named 'train'"),
        (Shadowing, r"'rounds' is a key of \[train\]"),
        (f"{EXAMPLE}:CautiousRounds", "should be a subclass"),
        (f"{EXAMPLE}:Cautios", "Did you mean 'Cautious'"),
        (str(EXAMPLE), "FILE.py:CLASS"),
        ("nowhere.py:Mine", "does not exist"),
    ],
)
def test_a_slip_is_named(tmp_path, method, message):
    with pytest.raises(InputError, match=message):
        fedgeom.fit([blobs()], method=method, out=tmp_path)


def fit_with(stages, folder):
    method = type("Mine", (Noisier,), {"stages": lambda self, task: stages(task), "__module__": __name__})
    return fedgeom.fit([blobs(), blobs(seed=1)], method=method, out=folder, settings={"train.rounds": 1})


def rounds_with(**functions):
    return lambda task: [type("MyRounds", (extend.Rounds,), functions | {"__module__": __name__})(task)]


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        (extend.Rounds, "Mine.stages must return a list of stage objects"),
        (lambda task: [extend.Rounds], "Mine.stages must return a list of stage objects"),
        (lambda task: None, "Mine.stages must return a list of stage objects"),
        (rounds_with(__init__=lambda self, task: None), r"MyRounds.__init__ must call super"),
        (rounds_with(row_losses=lambda self, logits, y: logits.mean()), "one loss for each row"),
        (rounds_with(loss=lambda self, weights, carry, batch: batch["x"].sum()), "MyRounds.loss must return a pair"),
        (rounds_with(loss=lambda self, weights, carry, batch: batch["x"].sum().item()), "`fixed_shapes = False`"),
    ],
)
def test_a_mistake_in_the_stages_is_explained(tmp_path, stages, message):
    with pytest.raises((InputError, TypeError, RuntimeError), match=message):
        fit_with(stages, tmp_path)


def test_a_misspelt_override_gets_a_warning_and_a_helper_does_not(tmp_path):
    def row_loss(self, logits, y):
        return extend.cross_entropy(logits, y)

    def warnings(name, **functions):
        return [
            text for text in fit_with(rounds_with(**functions), tmp_path / name).summary["warnings"] if "My" in text
        ]

    assert warnings("misspelt", row_loss=row_loss) == ["MyRounds.row_loss is never called. Did you mean 'row_losses'?"]
    assert not warnings("helper", row_loss=row_loss, row_losses=lambda self, logits, y: self.row_loss(logits, y))
