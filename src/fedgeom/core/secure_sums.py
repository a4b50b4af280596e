"""Secure sums: the `Aggregation` under which the coordinator learns the sum of a cohort's replies, and no single one.

Each pair of sites shares a secret, from which it derives a new mask for every exchange. One of the two adds the mask
to its reply and the other subtracts it, so the masks cancel in the sum over the whole cohort and in no smaller one.
A mask must never hide two different replies, since their difference would be bare. A real site's request handler
sees to that, and `deployment/site/key_exchange.py` makes sure that the keys are the other sites'.
"""

from __future__ import annotations

import json
import math
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fedgeom.core import masks
from fedgeom.core.aggregation import require_declared
from fedgeom.core.engine import Request
from fedgeom.core.record import Record, leaves, map_leaves
from fedgeom.core.stage import Stage
from fedgeom.utils.errors import DivergedError, FedgeomError, InputError
from fedgeom.utils.lazy import np, torch

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers import CipherContext

_NUMBER = "number"


def new_private_key() -> bytes:
    """Return an X25519 key from the operating system. The run's seed would not do, since the coordinator knows it."""
    return secrets.token_bytes(32)


def public_key_of(private: bytes) -> bytes:
    """Return the public half of an X25519 key."""
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

    return X25519PrivateKey.from_private_bytes(private).public_key().public_bytes_raw()


@dataclass(frozen=True)
class Keys:
    """The X25519 keys of one run, by site name. A real site has every public key, and only its own private one."""

    run: str
    """Names the run, so that no other run has the same masks."""
    public: Mapping[str, bytes]
    private: Mapping[str, bytes] = field(repr=False)
    _secrets: dict[tuple[str, str], bytes] = field(default_factory=dict, repr=False)

    @classmethod
    def simulated(cls, sites: Sequence[str]) -> Keys:
        """Return new keys for sites that all live in this process."""
        private = {site: new_private_key() for site in sites}
        return cls("simulation", {site: public_key_of(key) for site, key in private.items()}, private)

    def secret(self, site: str, peer: str) -> bytes:
        """At `site`, return the secret that it shares with `peer`."""
        from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

        if (site, peer) not in self._secrets:
            key = X25519PrivateKey.from_private_bytes(self.private[site])
            self._secrets[site, peer] = key.exchange(X25519PublicKey.from_public_bytes(self.public[peer]))
        return self._secrets[site, peer]


@dataclass(frozen=True)
class SecureSums:
    """Masks every number of a reply. Each field becomes its `masked` words, and a `layout` of types and shapes."""

    keys: Keys
    smallest_cohorts: Mapping[str, int]
    """For each stage by name, the fewest sites among which a site agrees to hide its reply."""

    def setup(self, stage: Stage, cohort: Sequence[str]) -> Record:
        """Tell each site with whom it shares masks in this exchange."""
        return {"cohort": list(cohort)}

    def encode(self, stage: Stage, request: Request, reply: Record) -> Record:
        """Return the reply as fixed-point numbers, with a mask for each other site of the cohort.

        Raises:
            InputError: If the cohort is too small, or has a site that is not in the run.
            DivergedError: If a number is not finite, or so large that the sum could overflow.
        """
        require_declared(stage, reply)
        if not reply:
            return reply
        site, peers, encoded = request.site, self._peers(stage, request), {}
        added = [self._mask_stream(request, peer) for peer in peers if site < peer]
        subtracted = [self._mask_stream(request, peer) for peer in peers if site > peer]
        largest = masks.LARGEST_SUM / (len(peers) + 2)
        for name in sorted(reply):  # Each field continues the streams where the one before it stopped.
            layout, numbers = json.dumps(map_leaves(_form_of, reply[name])), _numbers_in(reply[name])
            if not -largest < float(numbers.min(initial=0)) <= float(numbers.max(initial=0)) < largest:
                raise DivergedError(
                    f"In stage '{stage.name}', the field '{name}' of site '{site}' is not finite or is over "
                    f"{largest:.0e}, which secure sums cannot hold. Lower train.learning_rate, or scale the data down."
                )
            words = masks.masked(numbers, added, subtracted)
            encoded[name] = {"masked": torch.from_numpy(words.view(np.int64)), "layout": layout}
        return encoded

    def add(self, stage: Stage, total: Record, site: str, encoded: Record) -> Record:
        """Add the words modulo 2¹²⁸. Masks cancel only between replies with the same fields and shapes."""
        if not total:
            return {"sum": {name: part | {"masked": part["masked"].clone()} for name, part in encoded.items()}}
        if _layouts_in(encoded) != _layouts_in(total["sum"]):
            raise InputError(
                f"In stage '{stage.name}', '{site}' sent other fields or shapes than the sites before it. Secure sums "
                "need the same from every site, so send zeros in place of nothing."
            )
        for name, part in encoded.items():
            masks.add_into(_words_in(total["sum"][name]), _words_in(part))
        return total

    def decode(self, stage: Stage, total: Record) -> Record:
        """Return the sums, with each tensor in the type in which the sites computed it."""
        sums = {name: masks.from_words(_words_in(part)) for name, part in total.get("sum", {}).items()}
        if any((np.abs(numbers) > masks.LARGEST_SUM).any() for numbers in sums.values()):
            raise FedgeomError(
                f"The sites' masks did not cancel in stage '{stage.name}', so one of them sent a broken reply. "
                "Pass --overwrite to start again."
            )
        return {name: _restored(sums[name], layout) for name, layout in _layouts_in(total.get("sum", {})).items()}

    def _mask_stream(self, request: Request, peer: str) -> CipherContext:
        """Return the mask that the request's site shares with `peer`, in this run and this exchange alone."""
        context = json.dumps([self.keys.run, *sorted((request.site, peer)), request.stage, request.number])
        return masks.mask_stream(self.keys.secret(request.site, peer), context.encode())

    def _peers(self, stage: Stage, request: Request) -> set[str]:
        """Return the cohort's other sites. The coordinator names them, so the site checks that they are enough."""
        cohort, least = set(request.aggregation.get("cohort", ())), max(2, self.smallest_cohorts[stage.name])
        if request.site not in cohort or len(cohort) < least or not cohort <= self.keys.public.keys():
            raise InputError(
                f"Stage '{stage.name}' asked for a sum over {len(cohort)} sites, and secure sums need at least {least} "
                "of the run's sites in each."
            )
        return cohort - {request.site}


def _numbers_in(value: Any) -> np.ndarray:
    """Return the leaves of one field as a flat array, in the order of their paths, which is the same at every site."""
    parts = [leaf for _, leaf in sorted(leaves({"": value}))]
    arrays = [np.ravel(leaf.detach().cpu().numpy() if torch.is_tensor(leaf) else float(leaf)) for leaf in parts]
    return np.concatenate(arrays or [np.zeros(0)])


def _form_of(leaf: Any) -> list[Any]:
    """Return a tensor's type and shape. Python's numbers count as one type, since sites may differ in theirs."""
    if torch.is_tensor(leaf):
        return [str(leaf.dtype).removeprefix("torch."), *leaf.shape]
    if not isinstance(leaf, int | float):
        raise InputError(f"Secure sums can add only tensors and numbers, and a reply holds a {type(leaf).__name__}.")
    return [_NUMBER]


def _restored(numbers: np.ndarray, layout: Any) -> Any:
    """Return the field that has these numbers in this layout. It is the inverse of `_numbers_in`."""
    by_path: dict[tuple[str, ...], Any] = {}
    start = 0
    for path, (kind, *shape) in sorted(leaves({"": layout})):
        part = numbers[start : (start := start + math.prod(shape))]
        if kind == _NUMBER:
            by_path[path] = int(part[0]) if part[0].is_integer() else float(part[0])
        else:
            by_path[path] = torch.from_numpy(part).reshape(shape).to(getattr(torch, kind))
    in_order = (by_path[path] for path, _ in leaves({"": layout}))
    return map_leaves(lambda _: next(in_order), layout)


def _words_in(encoded: Record) -> np.ndarray:
    return encoded["masked"].numpy().view(np.uint64)


def _layouts_in(encoded: Record) -> Record:
    return {name: json.loads(part["layout"]) for name, part in encoded.items()}
