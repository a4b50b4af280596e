"""What every run is built on: stages, records, aggregation, the runner and its checkpoints.

Read `stage.py` first, then `runner.py` for the coordinator's side and `site.py` for a site's. Nothing here knows of
files of data, models or particular methods.
"""
