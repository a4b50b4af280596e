"""A page's tables and charts as files that can go into a paper. The run's and the study's page both offer them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fedgeom.reports.charts import Chart
from fedgeom.reports.comparison import Cell, Comparison
from fedgeom.utils.spreadsheet import as_csv
from fedgeom.utils.text import printable

FORMATS = {"csv": "CSV", "md": "Markdown", "tex": "LaTeX", "svg": "SVG", "pdf": "PDF"}
_GREEK = "αβγδεζηθικλμµνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
"""Display names often have these, and pdfLaTeX stops at them in text. The second mu is the micro sign."""
_GREEK_NAMES = """
    alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu mu nu xi pi rho sigma tau upsilon phi chi psi
    omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega
"""
_LATEX = {
    **{letter: f"\\{letter}" for letter in "#$%&_{}"},
    **{letter: f"{{{letter}}}" for letter in "[]*-!?"},  # These join with what stands before or after them.
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    **{letter: f"$\\{name}$" for letter, name in zip(_GREEK, _GREEK_NAMES.split(), strict=True)},
}


@dataclass(frozen=True)
class Exhibit:
    """A table or a chart, with the content of its files by their suffix."""

    subject: Any
    files: Mapping[str, bytes]

    @property
    def downloads(self) -> list[tuple[str, str, bytes]]:
        """The title, suffix and content of each file, for the page's download links."""
        return [(FORMATS[suffix], suffix, content) for suffix, content in self.files.items()]


def files_of(exhibits: Iterable[Exhibit]) -> dict[str, bytes]:
    """Return the content of all the exhibits' files, by file name."""
    return {f"{each.subject.name}.{suffix}": content for each in exhibits for suffix, content in each.files.items()}


def drawn(charts: Iterable[Chart], suffixes: Sequence[str] = ("svg", "pdf")) -> list[Exhibit]:
    """Draw each chart in the formats that `suffixes` name."""
    from fedgeom.reports.drawing import draw

    return [Exhibit(chart, draw(chart, suffixes)) for chart in charts]


def typeset(table: Comparison) -> Exhibit:
    """Return the table as CSV, Markdown and LaTeX."""
    texts = {"md": as_markdown(table), "tex": as_latex(table)}
    return Exhibit(table, {"csv": _as_csv(table), **{suffix: text.encode() for suffix, text in texts.items()}})


def as_markdown(table: Comparison) -> str:
    """Return the table in Markdown, followed by its caption."""
    header, *rows = _grid(table, markdown_text, "**{}**", "*{}*")
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{markdown_text(table.caption)}\n"


def as_latex(table: Comparison) -> str:
    """Return the table as a LaTeX float, which needs the package booktabs."""
    header, *rows = (" & ".join(line) + r" \\" for line in _grid(table, latex_text, r"\textbf{{{}}}", r"\textit{{{}}}"))
    columns = "l" + "r" * sum(1 + table.has_published(setting) for setting in table.settings)
    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{latex_text(table.caption)}}}",
        rf"\label{{tab:{table.name}}}",
        rf"\begin{{tabular}}{{{columns}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def markdown_text(text: str) -> str:
    """Escape `text` so that Markdown shows it as it is."""
    escaped = re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def latex_text(text: str) -> str:
    """Escape `text` so that LaTeX shows it as it is."""
    return "".join(_LATEX.get(letter, letter) for letter in printable(text))


def _grid(table: Comparison, escape: Any, bold: str, italic: str) -> list[list[str]]:
    """Return the header and the rows as text. Published figures get a separate column, whose heading says so."""

    def cells(cell: Cell, with_published: bool) -> Sequence[str]:
        measured = (bold if cell.best else "{}").format(escape(cell.text))
        return [measured, cell.published_text and italic.format(cell.published_text)][: 1 + with_published]

    header, rows = ["Method"], [[escape(method)] for method in table.methods]
    for setting in table.settings:
        with_published = table.has_published(setting)
        header += [escape(table.heading(setting)), escape(table.published_heading(setting))][: 1 + with_published]
        for row, method in zip(rows, table.methods, strict=True):
            row += cells(table.cells[method, setting], with_published)
    return [header, *rows]


def _as_csv(table: Comparison) -> bytes:
    figures = ("mean", "deviation", "seeds", "failed", "unfinished", "best", "published")
    rows = (
        [method, *setting.values, *(_rounded(getattr(cell, name)) for name in figures)]
        for (method, setting), cell in table.cells.items()
        if cell.text
    )
    return as_csv(["method", *table.settings[0].keys, *figures], rows)


def _rounded(value: Any) -> Any:
    return round(value, 4) if isinstance(value, float) else value
