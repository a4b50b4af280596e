"""The Python API, which the commands call too. Import its names from `fedgeom` itself."""
