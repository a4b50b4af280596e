"""The tests that every method must pass. They take only pytest's built-in fixtures, so nothing here imports it."""

import shutil
import tempfile
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from fedgeom.api.training import fit, run
from fedgeom.core.record import Record, decode, encode, leaves
from fedgeom.core.store import Store
from fedgeom.testing.processes import die_while_saving, exit_status_of, replay_requests
from fedgeom.testing.toys import Columns, blobs, swatches
from fedgeom.testing.tracing import Trace, build, contents, run_stages
from fedgeom.utils.lazy import torch

_FROM_PIXELS = {"model.name": "fedgeom.testing.toys:with_batchnorm", "model.image_size": 8, "pixels.reuse": False}
_NO_REPORTS = {"report.pages": False, "report.papers": False}
_TRAIN = {"rounds": 10, "fraction": 0.5, "batch_size": 32, "learning_rate": 0.05}


class MethodTests:
    """The tests that every method must pass. Subclass it under a name that starts with `Test`, and run pytest.

    They check on small synthetic data that the method learns, resumes exactly, keeps no hidden state, never depends
    on test data, sends nothing that grows with a site, and copes with tiny or one-class sites.

    Example:
        ```python
        class TestMine(MethodTests):
            method = "mine.py:Mine"
        ```

    Attributes:
        method: The method as a study would name it. A file's path starts at the working folder.
        settings: Keys of a study file to set in every test, such as the method's own.
        from_pixels: Whether to train a tiny network on images, instead of a head on embeddings.
        least_accuracy: The accuracy to reach on four easy classes at four sites, with a fifth of the labels wrong.
    """

    method: ClassVar[str]
    settings: ClassVar[Record] = {}
    from_pixels: ClassVar[bool] = False
    least_accuracy: ClassVar[float] = 0.75

    _folder: ClassVar[Path]

    @classmethod
    def setup_class(cls) -> None:
        """Make a folder for the runs that several tests share."""
        cls._folder = Path(tempfile.mkdtemp(prefix="fedgeom-tests-"))

    @classmethod
    def teardown_class(cls) -> None:
        """Remove the shared runs."""
        shutil.rmtree(cls._folder)
        cls._unbroken.cache_clear()
        cls._recorded.cache_clear()

    def test_it_learns(self) -> None:
        """The test accuracy reaches `least_accuracy`."""
        accuracy = self._unbroken()["accuracy"]
        assert accuracy >= self.least_accuracy, f"The accuracy is {accuracy}."

    def test_a_killed_run_ends_with_the_bytes_of_an_unbroken_one(self, tmp_path: Path, capsys: Any) -> None:
        """A run that is killed while it saves a checkpoint resumes, and writes the same files as if it had not been."""
        saved = self._unbroken()["exchanges"] * 3 // 4
        assert exit_status_of(die_while_saving, self._study(), self._settings(), tmp_path, saved + 1) not in (0, 1)
        run(self._study(), out=tmp_path, settings=self._settings())
        assert not saved or f"after exchange {saved} " in capsys.readouterr().err
        assert contents(tmp_path) == contents(self._folder / "unbroken"), "Is any state kept outside the records?"
        assert not list(tmp_path.glob("runs/*/.*"))

    def test_test_data_changes_nothing_in_training(self, tmp_path: Path) -> None:
        """The models and audits are the same whatever the test and validation data are."""

        def models_and_audits(folder: Path) -> Record:
            return {name: data for name, data in contents(folder).items() if "/model/" in name or "/sites/" in name}

        self._unbroken()
        other = self._data(50, classes=6, seed=7)
        run(self._study(), out=tmp_path, settings=self._settings() | {"data.test": other, "data.validation": other})
        assert models_and_audits(tmp_path) == models_and_audits(self._folder / "unbroken") != {}

    def test_a_site_step_gives_the_same_reply_and_memory_in_a_fresh_process(self) -> None:
        """A site step depends only on its request, the site's samples and the site's stored memory."""
        done, folder = self._recorded(), self._folder / "recorded"
        requests = {str(place): asdict(request) for place, (request, _) in enumerate(done.engine.log)}
        (folder / "requests").write_bytes(encode(requests))
        assert exit_status_of(replay_requests, self._study(), self._settings(), folder) == 0

        answers = decode((folder / "answers").read_bytes())
        sites = [request.site for request, _ in done.messages("closing")]
        for place, (request, (reply, versions)) in enumerate(done.engine.log):
            kept = Store(folder / f"site-{sites.index(request.site)}").checkout(versions)
            assert encode(answers[str(place)]) == encode({"reply": reply, "memory": kept}), f"In {request.stage}."

    def test_no_message_grows_with_a_site(self) -> None:
        """No tensor or list in a message changes size with the number of rows, as data about single rows would."""

        def sizes(done: Trace) -> set[tuple[Any, ...]]:
            messages = ({"up": up.reply, "down": down.message, "left": down.handouts} for down, up in done.engine.log)
            return {
                (path[:2], leaf.shape if torch.is_tensor(leaf) else len(leaf))
                for message in messages
                for path, leaf in leaves(message)
                if isinstance(leaf, torch.Tensor | list)
            }

        shorter = self._settings() | {"train.rounds": 4}
        assert sizes(run_stages(*build(self._study(rows=300), shorter))) <= sizes(self._recorded())

    def test_sites_that_train_together_give_what_they_give_one_by_one(self) -> None:
        """The fast paths agree with the plain one: stacked sites on embeddings, and the tuned path from pixels."""

        def outcome(done: Trace) -> Record:
            replies = {str(place): response.reply for place, (_, response) in enumerate(done.engine.log)}
            return {
                "/".join(path): leaf for path, leaf in leaves(replies | {s: done.memory(s) for s in done.ledger.sites})
            }

        shorter = self._settings() | {"train.rounds": 4}
        tuned = {"pixels.tuned": True} if self.from_pixels else {}
        expected = outcome(run_stages(*build(self._study(), shorter)))
        actual = outcome(run_stages(*build(self._study(), shorter | tuned), stack=True))
        assert actual.keys() == expected.keys()
        for path, value in expected.items():
            if isinstance(value, str | None):
                assert actual[path] == value, f"They differ in {path}."
                continue
            wanted, found = (torch.as_tensor(leaf).double() for leaf in (value, actual[path]))
            assert (wanted - found).abs().max() <= 1e-3 * wanted.abs().max().clamp(min=1), f"They differ in {path}."

    def test_awkward_sites_work(self, tmp_path: Path) -> None:
        """It copes with sites of one row, three rows, one class, copies, no class in common, and a reviewed label."""
        whole = self._data(160)
        y, rows = whole["label"], range(160)
        chosen: list[Any] = [
            [0],
            [1, 2, 3],
            [row for row in rows if y[row] == "cat"][:9],
            [*rows[:12]] * 3,
            y < "cat",
            y >= "cat",
        ]
        sites = [{name: column[held] for name, column in whole.items()} for held in chosen]
        settings = {"train": _TRAIN | {"fraction": 1, "rounds": 5}} | self._settings() | {"report.pages": True}
        odd = {"site": ["site-4"], "id": ["0"], "label": ["dog"]}
        done = fit(
            sites, test=self._data(100, seed=1), corrections=odd, out=tmp_path, settings=settings, progress=False
        )
        assert done.summary["test"]["accuracy"] >= self.least_accuracy / 2
        assert all(
            len(done.audit(site["name"])) == site["samples"] for site in done.summary["sites"] if "flagged" in site
        )
        if "flagged" in done.summary["sites"][0]:
            (settled,) = (row for row in done.audit("site-4") if row["id"] == "0")
            assert (settled["label"], settled["flagged"]) == ("dog", False)

    @classmethod
    def _settings(cls) -> Record:
        return {"methods": [cls.method], **_NO_REPORTS, **(_FROM_PIXELS if cls.from_pixels else {}), **cls.settings}

    @classmethod
    def _data(cls, rows: int, classes: int = 4, seed: int = 0) -> Columns:
        return swatches(rows, classes, seed) if cls.from_pixels else blobs(rows, classes, seed=seed)

    @classmethod
    def _study(cls, rows: int = 240) -> Record:
        return {
            "data": {"train": cls._data(rows), "test": cls._data(100, seed=1)},
            "split": {"kind": "dirichlet", "sites": 4, "alpha": 3.0},
            "noise": {"kind": "symmetric", "rate": 0.2},
            "train": _TRAIN,
        }

    @classmethod
    @cache
    def _unbroken(cls) -> Record:
        before = torch.get_rng_state()
        (row,) = run(cls._study(), out=cls._folder / "unbroken", settings=cls._settings(), progress=False)
        assert row["status"] == "done", row["error"]
        assert torch.equal(before, torch.get_rng_state()), "Draw from the visit's key, not from the global generator."
        return row

    @classmethod
    @cache
    def _recorded(cls) -> Trace:
        return run_stages(*build(cls._study(), cls._settings()), folder=cls._folder / "recorded", save_every=0)
