"""`fedgeom embed`, which turns images into a table of embeddings."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fedgeom.api.embedding import embed as embed_images
from fedgeom.cli import flags
from fedgeom.config.study import parse_assignments


def embed(
    data: Path,
    out: Annotated[
        Path, Option(metavar="FILE.parquet", help="The file to write. Any command accepts it in place of the images.")
    ],
    encoder: flags.EncoderName = None,
    image_size: flags.ImageSize = None,
    views: Annotated[
        int, Option(metavar="N", help="With 2, also embed an augmented copy of each image, which FedRG uses.")
    ] = 1,
    layers: Annotated[bool, Option("--layers", help="Add the encoder's inner layers, which fedjoint can use.")] = False,
    assignments: flags.Set = None,
) -> None:
    """Turn images into a table of embeddings.

    DATA is a folder or a table of images. Labels and other columns are kept.
    """
    settings = parse_assignments(assignments or ())
    rows = embed_images(
        data, out=out, encoder=encoder, image_size=image_size, views=views, layers=layers, settings=settings
    )
    print(f"Wrote {rows:,} embeddings to {out}.")
