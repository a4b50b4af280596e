"""Checks on the replies of real sites, so that one broken site cannot spoil everyone's model."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from fedgeom.core.engine import Request
from fedgeom.core.record import Record, is_finite, leaves
from fedgeom.core.stage import Stage
from fedgeom.utils.lazy import torch


def fault_in(answer: Record, request: Request, stage: Stage) -> str | None:
    """Return what is wrong with an answer when it is seen alone, or None."""
    reply, versions = answer.get("reply"), answer.get("versions")
    if not (isinstance(reply, dict) and isinstance(versions, dict) and reply.keys() <= stage.uploads.keys()):
        return "its reply was malformed"
    if not is_finite(reply):
        return "its reply held a number that is not finite"
    sent = {path: leaf for path, leaf in leaves(request.message) if path[0] in stage.fields_shaped_as_sent}
    if any(_form(leaf) != _form(sent[path]) for path, leaf in leaves(reply) if path in sent):
        return "its reply had the wrong shape"
    return None


def outline(reply: Record, stage: Stage) -> dict[str, str]:
    """Return the type and shape of each of the reply's fields as text, by its path."""
    return {
        "/".join((stage.name, *path)): _form(leaf, skipped=stage.uploads[path[0]].ragged)
        for path, leaf in leaves(reply)
    }


def outliers(replies: Mapping[str, Record], stage: Stage, known: Mapping[str, str]) -> list[str]:
    """Return the sites whose outline is not the majority's. With no majority, the earlier `known` forms decide."""
    outlines = {
        site: frozenset(outline(reply, stage).items())
        for site, reply in replies.items()
        if reply or not any(upload.ragged for upload in stage.uploads.values())
    }
    counts = Counter(outlines.values())
    usual = [found for found, count in counts.items() if 2 * count > max(len(outlines), 2)]
    if not usual:
        familiar = [found for found in counts if all(known.get(field, form) == form for field, form in found)]
        usual = familiar if len(familiar) == 1 else []
    return [site for site, found in outlines.items() if found not in usual]


def _form(leaf: Any, skipped: int = 0) -> str:
    if torch.is_tensor(leaf):
        return f"{leaf.dtype} {list(leaf.shape[skipped:])}"
    return "number" if isinstance(leaf, int | float) else type(leaf).__name__
