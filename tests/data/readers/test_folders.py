import unicodedata

from pictures import encoded, picture, write_files

from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.raw_dataset import ColumnSpec, read_dataset

PNG = encoded(picture())


def read(folder, names, **wanted):
    write_files(folder, names if isinstance(names, dict) else dict.fromkeys(names, PNG))
    return read_dataset(folder, "", ReadOptions(), {"label": ColumnSpec(["label"]), **wanted})


def test_a_folder_as_it_really_comes(tmp_path):
    images = ["cat/A.JPG", "cat/visit 2/left/b.Tiff", "cat/no suffix", unicodedata.normalize("NFD", "bär/é.webp")]
    clutter = [".DS_Store", "cat/._A.JPG", "cat/Thumbs.db", "__MACOSX/cat/A.JPG", ".git/x.png"]
    files = dict.fromkeys([*images, *clutter, "loose.png"], PNG) | {"cat/notes.txt": b"hm"}
    raw = read(tmp_path, files, group=ColumnSpec(["folder"], required=False))
    assert list(zip(*(raw.text[role] for role in ("id", "label", "group")), strict=True)) == [
        ("bär/é.webp", "bär", ""),
        ("cat/A.JPG", "cat", ""),
        ("cat/no suffix", "cat", ""),
        ("cat/visit 2/left/b.Tiff", "cat", "visit 2"),
        ("loose.png", "", ""),
    ]
    assert raw.problems == {4: "its label is empty"}
    assert raw.table.passed_over == [("cat/notes.txt", "it is not an image")]


def test_links_are_followed_but_not_in_circles(tmp_path):
    site = write_files(tmp_path / "site", {"cat/1.png": PNG})
    write_files(tmp_path / "elsewhere", {"2.png": PNG})
    links = {"dog": "../elsewhere", "cat/self": ".", "cat/up": "../..", "alias": "cat", "cat/3.png": "gone.png"}
    for name, target in (links | {"../elsewhere/again": ".", "cat/knot": "knot"}).items():
        (site / name).symlink_to(target)
    raw = read(site, [])
    assert raw.text["id"].tolist() == ["cat/1.png", "cat/3.png", "dog/2.png"]
