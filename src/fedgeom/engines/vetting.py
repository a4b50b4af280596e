"""Checks on the replies of real sites, so that one broken site cannot spoil everyone's model."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from fedgeom.core.record import Record, is_finite, leaves
from fedgeom.core.site import Request
from fedgeom.core.stage import Stage
from fedgeom.lazy import torch


def fault_in(answer: Record, request: Request, stage: Stage) -> str | None:
    """What is wrong with an answer, seen alone."""
    reply, versions = answer.get("reply"), answer.get("versions")
    if not (isinstance(reply, dict) and isinstance(versions, dict) and reply.keys() <= stage.uploads.keys()):
        return "its reply was malformed"
    if not is_finite(reply):
        return "its reply held a number that is not finite"
    sent = dict(leaves(request.message))
    if any(_form(leaf) != _form(sent[path]) for path, leaf in leaves(reply) if path[0] == "weights" and path in sent):
        return "its reply had the wrong shape"
    return None


def outliers(replies: Mapping[str, Record], stage: Stage) -> list[str]:
    """Replies must be alike to be added. These are the sites outside the majority, or all if there is none."""
    outlines = {
        site: frozenset((path, _form(leaf)) for path, leaf in leaves(reply) if stage.uploads[path[0]].combine != "each")
        for site, reply in replies.items()
    }
    usual = [outline for outline, count in Counter(outlines.values()).items() if 2 * count > len(outlines)]
    return [site for site, outline in outlines.items() if outline not in usual]


def _form(leaf: Any) -> object:
    if torch.is_tensor(leaf):
        return leaf.shape, leaf.dtype
    return float if isinstance(leaf, int | float) else type(leaf)
