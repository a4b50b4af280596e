"""Secure sums: the `Aggregation` under which the coordinator learns the sum of a cohort's replies, and no single one.

Each pair of sites shares a secret, from which it derives a new mask for every exchange. One of the two adds the mask
to its reply and the other subtracts it, so the masks cancel in the sum over the whole cohort and in no smaller one.
A mask must never hide two different replies, since their difference would be bare. A real site's request handler
sees to that, and `deployment/site/key_exchange.py` makes sure that the keys are the other sites'.
"""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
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
    """Masks every number of a reply. Each leaf becomes a record of its `masked` words and the name of its `type`."""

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
        if not (values := {path: _as_array(leaf) for path, leaf in sorted(leaves(reply))}):
            return reply
        site, peers = request.site, self._peers(stage, request)
        largest = masks.LARGEST_SUM / (len(peers) + 2)
        for path, array in values.items():
            if not -largest < array.min(initial=0) <= array.max(initial=0) < largest:
                raise DivergedError(
                    f"In stage '{stage.name}', the field '{path[0]}' of site '{site}' is not finite or is over "
                    f"{largest:.0e}, which secure sums cannot hold. Lower train.learning_rate, or scale the data down."
                )
        added = [self._mask_stream(request, peer) for peer in peers if site < peer]
        subtracted = [self._mask_stream(request, peer) for peer in peers if site > peer]
        words = masks.masked(np.concatenate([array.ravel() for array in values.values()]), added, subtracted)
        parts = np.split(words.view(np.int64), np.cumsum([array.size for array in values.values()])[:-1])
        by_path = {path: part.reshape(*values[path].shape, 2) for path, part in zip(values, parts, strict=True)}
        return _masked_record(reply, by_path)

    def add(self, stage: Stage, total: Record, site: str, encoded: Record) -> Record:
        """Add the words modulo 2¹²⁸. Masks cancel only between replies with the same fields and shapes."""
        if not total:
            return {"sum": map_leaves(lambda leaf: leaf.clone() if torch.is_tensor(leaf) else leaf, encoded)}
        if dict(_forms(total["sum"])) != dict(_forms(encoded)):
            raise InputError(
                f"In stage '{stage.name}', '{site}' sent other fields or shapes than the sites before it. Secure sums "
                "need the same from every site, so send zeros in place of nothing."
            )
        _add_into(total["sum"], encoded)
        return total

    def decode(self, stage: Stage, total: Record) -> Record:
        """Return the sums, each with the type in which the sites computed it."""
        return _unmasked(total.get("sum", {}), stage)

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


def _as_array(leaf: Any) -> np.ndarray:
    if not (torch.is_tensor(leaf) or isinstance(leaf, int | float)):
        raise InputError(f"Secure sums can add only tensors and numbers, and a reply holds a {type(leaf).__name__}.")
    is_single = getattr(leaf, "dtype", None) == torch.float32  # The largest fields are widened a block at a time.
    return torch.as_tensor(leaf, dtype=None if is_single else torch.float64, device="cpu").numpy()


def _masked_record(node: Any, words: Mapping[tuple[str, ...], np.ndarray], path: tuple[str, ...] = ()) -> Record:
    """Return the record `node` with each leaf replaced by its words and its type."""
    if isinstance(node, dict):
        return {key: _masked_record(value, words, (*path, key)) for key, value in node.items()}
    kind = str(node.dtype) if torch.is_tensor(node) else "float" if isinstance(node, float) else "int"
    return {"masked": torch.from_numpy(words[path]), "type": kind}


def _is_leaf(node: Record) -> bool:
    return isinstance(node.get("type"), str)  # A method's own field of that name has become a record.


def _words(leaf: Record) -> np.ndarray:
    return leaf["masked"].numpy().view(np.uint64).reshape(-1, 2)


def _forms(encoded: Record) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield each leaf's shape and type. A Python number may be an int at one site and a float at another."""
    return (
        (path, "float" if leaf == "int" else leaf) if type(leaf) is str else (path, leaf.shape)
        for path, leaf in leaves(encoded)
    )


def _add_into(total: Record, encoded: Record) -> None:
    if _is_leaf(total):
        masks.add_into(_words(total), _words(encoded))
        total["type"] = encoded["type"] if total["type"] == "int" else total["type"]
    else:
        for key in total:
            _add_into(total[key], encoded[key])


def _unmasked(node: Record, stage: Stage) -> Any:
    if not _is_leaf(node):
        return {key: _unmasked(value, stage) for key, value in node.items()}
    values = torch.from_numpy(masks.from_words(_words(node))).reshape(node["masked"].shape[:-1])
    if (values.abs() > masks.LARGEST_SUM).any():
        raise FedgeomError(
            f"The sites' masks did not cancel in stage '{stage.name}', so one of them sent a broken reply. "
            "Pass --overwrite to start again."
        )
    if node["type"] in ("int", "float"):
        return int(values) if node["type"] == "int" else float(values)
    return values.to(getattr(torch, node["type"].removeprefix("torch.")))
