"""The README, the results, and the page on training from pixels."""

from manual import follows

NOT_RUN = {"docs/results.md": {"benchmarks/": "A benchmark needs the real data, and takes minutes or hours."}}


@follows("docs/pixels.md", "import numpy")
def test_the_example_of_an_own_module_runs(reader):
    reader.run()
    names = reader.names
    assert list(names["model"].predict(names["images"].astype("u1"))) == list(names["labels"])
