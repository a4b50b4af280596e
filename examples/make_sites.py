"""Write three small sites of handwritten digits for the tutorial, each in another form.

    python examples/make_sites.py FOLDER

One label in eight is made wrong. The digits come with scikit-learn, so nothing is downloaded.
"""

import io
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from sklearn.datasets import load_digits

NAMES = ["zero", "one", "two", "three", "four"]


def png(levels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray((255 - 15 * levels).astype(np.uint8)).save(buffer, "PNG")
    return buffer.getvalue()


def main(folder: Path) -> None:
    digits = load_digits(n_class=len(NAMES))
    order = np.random.default_rng(0).permutation(len(digits.target))
    north, south, east, holdout, new = np.split(order, [200, 360, 480, 600, 620])[:5]
    labels = {row: NAMES[digits.target[row]] for row in order}
    labels |= {row: NAMES[digits.target[row] - 1] for row in order[:480:8]}

    files = {f"north/{labels[row]}/{row}.png": row for row in north}
    files |= {f"holdout/{labels[row]}/{row}.png": row for row in holdout}
    files |= {f"south/{row}.png": row for row in south}
    files |= {f"new/{row}.png": row for row in new}
    for name, row in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(png(digits.images[row]))

    book = openpyxl.Workbook()
    for line in [("image", "label"), *((f"south/{row}.png", labels[row]) for row in south)]:
        book.active.append(line)
    book.save(folder / "south.xlsx")

    rows = [{"image": {"bytes": png(digits.images[row]), "path": f"{row}.png"}, "label": labels[row]} for row in east]
    pq.write_table(pa.Table.from_pylist(rows), folder / "east.parquet")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
