"""The README, the results, and the page on training from pixels."""

import shutil

from helpers import rows_of
from manual import follows
from pictures import site_rows, write_site

NOT_RUN = {"docs/results.md": {"benchmarks/": "A benchmark needs the real data, and takes minutes or hours."}}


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
