"""Settings and their checks: a `Study`, and the `RunSettings` of each of its runs.

A section that only one package reads, such as `[train]` or `[noise]`, is defined beside the code that reads it.
"""
