import json

import pytest
from helpers import cli, rows_of


def test_the_demo_compares_five_methods_and_lists_wrong_labels(tmp_path):
    shown = cli("demo", cwd=tmp_path, installed=True).stdout
    rows = {row["method"]: row for row in rows_of(tmp_path / "demo-output/results.csv")}
    assert len(rows) == 5
    assert all(f"{float(row['accuracy']):.1%}" in shown for row in rows.values())
    assert float(rows["fedjoint"]["accuracy"]) > max(0.9, float(rows["fedavg"]["accuracy"]) + 0.15)
    assert float(rows["fedjoint"]["detection_f1"]) > 0.95
    pattern = next(line for line in shown.splitlines() if line.endswith("audit.csv")).split(": ")[1]
    assert len(list(tmp_path.glob(pattern))) == 10


def test_methods_says_what_leaves_a_site():
    methods = {method["name"]: method for method in json.loads(cli("methods", "--json").stdout)}
    assert {"fedjoint", "fedrg", "fedavg", "sce", "ggeur"} <= set(methods)
    assert {upload["combine"] for upload in methods["ggeur"]["uploads"]} == {"sum", "each"}
    assert methods["fedrg"]["settings"]["clusters"] == 10
    shown = cli("methods").stdout
    assert all(upload["content"] in shown for method in methods.values() for upload in method["uploads"])


@pytest.mark.parametrize(
    ("command", "explained"),
    [("fit", "NAME=PATH"), ("predict", "no labels"), ("embed", "table of images"), ("run", "TOML")],
)
def test_help_explains_the_arguments(command, explained):
    shown = cli(command, "--help").stdout
    assert explained in " ".join(shown.split())
    assert "\\[" not in shown
