import numpy as np
from helpers import blobs, rows_of

import fedgeom

QUICK = {"report.pages": False, "report.gains": False}


def test_one_extreme_embedding_is_named_and_left_out(tmp_path):
    data = blobs(300)
    data["label"][5], data["embedding"][17, 3] = "", 1e6
    summary = fedgeom.fit({"north": data}, test=blobs(seed=1), out=tmp_path, settings=QUICK).summary
    assert summary["test"]["accuracy"] > 0.95
    assert summary["sites"][0]["samples"] == 298
    skipped = {row["id"]: row["reason"] for row in rows_of(tmp_path / "sites/north/skipped.csv")}
    assert skipped.keys() == {"5", "17"}
    assert "times as far from the centre" in skipped["17"]
    assert any("'17'" in text for text in summary["warnings"])


def test_a_small_site_on_another_scale_keeps_its_rows(tmp_path):
    data = blobs(300) | {"site": np.where(np.arange(300) < 60, "odd", "usual")}
    data["embedding"][:60] *= 100
    summary = fedgeom.fit([data], site_column="site", out=tmp_path, settings=QUICK).summary
    assert [site["samples"] for site in summary["sites"]] == [60, 240]
    assert any("'odd'" in text and "another scale" in text for text in summary["warnings"])


def test_an_extreme_cell_of_a_table_is_named_and_kept(tmp_path):
    data = blobs(200)
    table = dict(zip("abcd", data["embedding"].T.copy(), strict=False)) | {"label": data["label"]}
    table["a"][:9], table["c"][40] = np.nan, 1e6
    summary = fedgeom.fit([table], out=tmp_path, settings=QUICK).summary
    assert summary["sites"][0]["samples"] == 200
    assert any(text.startswith("Row '40'") and "1e+06 for 'c'" in text for text in summary["warnings"])
