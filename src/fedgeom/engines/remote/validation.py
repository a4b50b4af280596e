"""Checks on the replies of real sites, so that one broken site cannot spoil everyone's model."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from fedgeom.core.engine import Request
from fedgeom.core.record import Record, is_finite, leaves
from fedgeom.core.stage import Stage
from fedgeom.utils.lazy import torch


def fault_in(answer: Record, request: Request, stage: Stage) -> str | None:
    """What is wrong with an answer, seen alone."""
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
    """The form of each field, as text."""
    return {
        "/".join((stage.name, *path)): _form(leaf, skipped=stage.uploads[path[0]].ragged)
        for path, leaf in leaves(reply)
    }


def outliers(replies: Mapping[str, Record], stage: Stage, known: Mapping[str, str]) -> list[str]:
    """The sites outside the majority. With none, the forms that are `known` from earlier exchanges decide."""
    outlines = {
        site: frozenset(outline(reply, stage).items())
        for site, reply in replies.items()
        if reply or not any(upload.ragged for upload in stage.uploads.values())
    }
    counts = Counter(outlines.values())
    usual = [own for own, count in counts.items() if 2 * count > max(len(outlines), 2)]
    if not usual:
        familiar = [own for own in counts if all(known.get(field, form) == form for field, form in own)]
        usual = familiar if len(familiar) == 1 else []
    return [site for site, own in outlines.items() if own not in usual]


def _form(leaf: Any, skipped: int = 0) -> str:
    if torch.is_tensor(leaf):
        return f"{leaf.dtype} {list(leaf.shape[skipped:])}"
    return "number" if isinstance(leaf, int | float) else type(leaf).__name__
