"""Text for a terminal: aligned tables, and users' text made safe to print."""

from collections.abc import Sequence


def columns(rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """Return the rows as a table, with the first `text_columns` aligned on the left and the rest on the right."""
    from rich.cells import cell_len

    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def aligned(place: int, cell: str) -> str:
        gap = " " * (widths[place] - cell_len(cell))
        return cell + gap if place < text_columns else gap + cell

    return "\n".join("  ".join(aligned(*entry) for entry in enumerate(row)).rstrip() for row in cells)


def printable(text: str) -> str:
    """Return the text with unprintable characters escaped, so that it cannot control the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
