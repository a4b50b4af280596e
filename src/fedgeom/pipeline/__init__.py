"""One run, in order: `read` the sources, `featurize` them, `partition` the rows, `train`, and `write` the result.

`lifecycle.py` strings these steps together. `fit`, `run`, a coordinator and a real site all go through them.
"""
