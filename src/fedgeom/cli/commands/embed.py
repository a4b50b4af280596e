"""`fedgeom embed`, which turns images or texts into a table of embeddings."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fedgeom.api.embedding import embed as embed_rows
from fedgeom.cli import flags
from fedgeom.config.study import parse_assignments


def embed(
    data: Path,
    out: Annotated[
        Path, Option(metavar="FILE.parquet", help="The file to write. Any command accepts it in place of DATA.")
    ],
    encoder: flags.EncoderName = None,
    image_size: flags.ImageSize = None,
    precision: flags.Precision = None,
    text_column: flags.TextColumn = None,
    views: Annotated[
        int, Option(metavar="N", help="With 2, also embed an augmented copy of each image, which FedRG uses.")
    ] = 1,
    layers: Annotated[bool, Option("--layers", help="Add the encoder's inner layers, which fedjoint can use.")] = False,
    assignments: flags.SetData = None,
) -> None:
    """Turn images or texts into a table of embeddings.

    DATA is a folder or a table of images, or a table of texts. Labels and other columns are kept.
    """
    settings = {"encoder.precision": precision} | parse_assignments(assignments or ())
    rows = embed_rows(
        data,
        out=out,
        encoder=encoder,
        image_size=image_size,
        text_column=text_column,
        views=views,
        layers=layers,
        settings=settings,
    )
    print(f"Wrote {rows:,} embeddings to {out}.")
