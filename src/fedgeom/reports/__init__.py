"""Pages and charts, as functions of what an output folder holds. `outputs/report_files.py` reads it and calls them.

A new chart is a function that returns one of the plain values of `charts.py`. It goes into `run_page.py` if it shows
one run, `study_charts.py` if it compares runs, and `paper_charts.py` if it is a figure of a paper. Only a new kind of
chart needs code in `drawing.py`, which is the one module that imports matplotlib. Pages are the Jinja templates in
`templates/`.

This package may import `evaluation`, `data`, `core`, `stats` and `utils`. It may not import `outputs`, `config` or
anything above them, so a chart can show only what a run has stored, usually in report.json.
"""
