"""How real sites agree on the keys of their masks, through a coordinator that they do not trust with them.

In the handshake each site offers a new X25519 key, signed with its lasting key. Every later message carries all the
offers. A site accepts them only from the lasting keys whose fingerprints it got from the other sites themselves.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey

from fedgeom.core.record import Record
from fedgeom.core.secure_sums import Keys, new_private_key, public_key_of
from fedgeom.deployment import certificates
from fedgeom.utils.errors import InputError
from fedgeom.utils.files import write_bytes

_PURPOSE = "fedgeom secure sums 1"


@dataclass(frozen=True)
class KeyExchange:
    """One site's part in the exchange for one run. `path` holds the site's private key for that run."""

    site: str
    signing_key: EllipticCurvePrivateKey
    peers: Mapping[str, str]
    """The fingerprint of every other site, by name."""
    run_id: str
    plan: Record
    path: Path

    def make_key(self) -> None:
        """Replace the run's private key by a new one."""
        write_bytes(self.path, new_private_key(), secret=True)

    def offer(self) -> Record:
        """Return the run's `public` key, with its `signature` and the lasting key of the `signer`."""
        public = public_key_of(self.path.read_bytes()).hex()
        signature = certificates.sign(self.signing_key, self._statement(self.site, public))
        return {"public": public, "signer": certificates.public_text(self.signing_key), "signature": signature}

    def accept(self, offers: Record) -> Keys:
        """Return the run's keys, given the offers by site name. Raise an `InputError` if a peer's is not genuine."""
        for peer, fingerprint in self.peers.items():
            if not self._is_genuine(peer, fingerprint, offers.get(peer)):
                raise InputError(
                    f"The key that the coordinator passed on for '{peer}' is not signed for this run and plan by the "
                    f"fingerprint {fingerprint}. Check that with '{peer}'. If it is right, do not trust this run."
                )
        private = self.path.read_bytes()
        public = {peer: bytes.fromhex(offers[peer]["public"]) for peer in self.peers}
        return Keys(self._run, public | {self.site: public_key_of(private)}, {self.site: private})

    def _is_genuine(self, peer: str, fingerprint: str, offer: Any) -> bool:
        if not (
            isinstance(offer, dict) and all(type(offer.get(key)) is str for key in ("public", "signer", "signature"))
        ):
            return False
        return certificates.fingerprint(offer["signer"]) == fingerprint and certificates.is_signed(
            offer["signer"], offer["signature"], self._statement(peer, offer["public"])
        )

    @property
    def _run(self) -> str:
        """The run's id with a digest of its plan, so that sites which were told different plans share no key."""
        return f"{self.run_id} {hashlib.sha256(json.dumps(self.plan, sort_keys=True).encode()).hexdigest()}"

    def _statement(self, site: str, public: str) -> bytes:
        return json.dumps([_PURPOSE, self._run, site, public]).encode()
