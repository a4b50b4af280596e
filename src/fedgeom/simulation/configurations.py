"""Finds the runs of a sweep that have equal settings, so that each configuration is trained once.

A swept key often means nothing to some runs: a key of one method to the others, or a noise rate to clean labels.
"""

from collections.abc import Sequence
from dataclasses import replace

from fedgeom.config.run import RunSettings


def configuration(run: RunSettings) -> str:
    """Return a text that two runs of one study share if they would do the same work."""
    return repr((run.name, run.described(), run.model, run.report))


def places_by_configuration(runs: Sequence[RunSettings]) -> list[list[int]]:
    """Return the positions of the runs that have each distinct configuration, in order of first appearance."""
    places: dict[str, list[int]] = {}
    for place, run in enumerate(runs):
        places.setdefault(configuration(run), []).append(place)
    return list(places.values())


def merged(equal: Sequence[RunSettings]) -> RunSettings:
    """Return the one run that stands for these equal ones. It has only the swept values that they all share."""
    first, *others = equal
    shared = {key: value for key, value in first.swept.items() if all(run.swept[key] == value for run in others)}
    return replace(first, swept=shared)


def distinct(runs: Sequence[RunSettings]) -> list[RunSettings]:
    """Return one run for each configuration."""
    return [merged([runs[place] for place in places]) for places in places_by_configuration(runs)]
