"""The README, the results, and the page on training from pixels."""

import re
import shutil

import pytest
from helpers import close, rows_of
from manual import ROOT, block, follows
from pictures import site_rows, write_site

NOT_RUN = {
    "README.md": {"make test": "It would run these tests again. tests/cli runs the demo."},
    "docs/results.md": {"benchmarks/": "A benchmark needs the real data, and takes minutes or hours."},
}


def numbers_in(text):
    return [float(number) for number in re.findall(r"\d+\.?\d*", text)]


@follows("README.md", "make_sites")
@pytest.mark.usefixtures("default_encoder")
def test_the_readmes_example_prints_what_it_shows(reader):
    printed = reader.run().splitlines()
    for shown in filter(None, block("README.md", "Labels to check").text.splitlines()):
        # Another processor rounds differently, which can move a flag or a test row.
        (line,) = [line for line in printed if re.sub(r"[\d.\s]", "", line) == re.sub(r"[\d.\s]", "", shown)]
        close(numbers_in(line), numbers_in(shown), 1.5)
    assert len(rows_of(reader.folder / "labels.csv")) == 20


def test_the_readmes_figures_are_those_of_the_results():
    results = (ROOT / "docs/results.md").read_text().splitlines()
    rows = [line for line in (ROOT / "README.md").read_text().splitlines() if re.match(r"\|.*\d%, 0\.", line)]
    cases = ("skewed | global pairflip", "even | human worst", "even | human aggregate")
    for row, case in zip(rows, cases, strict=True):
        measured = numbers_in(" ".join(line for line in results if line.startswith(f"| cifar10 | {case}")))
        assert set(numbers_in(row.split("|", 2)[2])) <= set(measured)


@follows("docs/results.md", "fedgeom embed DATA")
def test_the_data_folders_embeddings_are_made_from_its_images(reader, encoder):
    images = write_site(reader.folder / "DATA/images/pacs", site_rows(6), "parquet")
    images.rename(images.with_name("train.parquet"))
    reader.flags["embed"] = ["--encoder", encoder]
    reader.run()
    assert (reader.folder / "DATA/embeddings/pacs/train.parquet").is_file()


@follows("docs/pixels.md", "import numpy")
def test_the_example_of_an_own_module_runs(reader):
    reader.run()
    names = reader.names
    assert list(names["model"].predict(names["images"].astype("u1"))) == list(names["labels"])


@follows("docs/pixels.md", skip=["import numpy"])
def test_the_commands_that_train_from_pixels_run(reader):
    for seed, site in enumerate(("north", "south")):
        write_site(reader.folder / site, site_rows(24, seed))
    shutil.copytree(reader.folder / "north", reader.folder / "new")
    # Compiling takes a minute. tests/train/test_cuda.py covers it.
    reader.replace = {
        "resnet18": "resnet-small",
        "--image-size 64 --set train.rounds=500": "",
        "compile=true": "compile=false",
    }
    reader.flags["fit"] = ["--image-size", 16, "--set", "train.rounds=4", "--set", "report.pages=false"]
    reader.run()
    assert len(rows_of(reader.folder / "labels.csv")) == len([*(reader.folder / "new").rglob("*.png")])
    assert (reader.folder / "fedbn/sites/south/model/model.json").is_file()
    assert (reader.folder / "on-a-cpu/model/model.json").is_file()
