"""Reads users' data. `raw_dataset.read_dataset` is the way in, for every command.

A file format is a `table.Table`, which only says what the file holds. To add one, write a module here with a subclass
of `Table`, or a function that returns `Columns`, and add its suffix to `formats.py`. It may import `data/`, `core/`
and `utils/`, and a heavy package only if `formats.py` imports the module late. An annotation tool's JSON goes in
`exports.py`. Which rows and columns are the split, the pictures and the labels is decided in `layout/`.
"""
