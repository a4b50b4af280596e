"""Studies of many runs: presets, sweeps, a folder for each run, shards and Ray. Start reading at `launch.py`."""
