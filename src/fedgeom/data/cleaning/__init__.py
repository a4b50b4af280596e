"""Writes a copy of a source with other labels and fewer rows, in the form that it came in. `fedgeom clean` calls it."""
