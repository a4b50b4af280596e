"""The settings that only a deployment has: `[federation]` at the coordinator, and `[policy]` at a site."""

from __future__ import annotations

import ipaddress
import re
from collections import Counter
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field

from fedgeom.config.privacy import DEFAULT_DELTA, Delta, Epsilon
from fedgeom.data import limits
from fedgeom.data.names import in_natural_order, loosely, tidy
from fedgeom.engines.remote.engine import MissingRule
from fedgeom.methods.registry import Registry
from fedgeom.utils.settings import Count, Settings

FINGERPRINT = "[0-9a-f]{4}(?:-[0-9a-f]{4}){5}"


class Address(NamedTuple):
    """A host and a port."""

    host: str
    port: int

    @classmethod
    def of(cls, text: str) -> Address:
        """Parse HOST:PORT, with an IPv6 host in brackets. Raise `ValueError` for anything else."""
        found = re.fullmatch(r"(?:\[([0-9a-fA-F:]+)\]|([A-Za-z0-9.-]+)):(\d{1,5})", text, re.ASCII)
        if not (found and 0 < int(found[3]) < 2**16):
            raise ValueError("it should be HOST:PORT, such as federation.example.org:8443")
        return cls(found[1] or found[2], int(found[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        """Whether only this machine can reach the address."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


def _class_names(names: list[str | int]) -> list[str]:
    texts = [tidy(str(name)) for name in names]
    if not all(texts) or not 2 <= len(texts) <= limits.CLASSES:
        raise ValueError(f"it should name from 2 to {limits.CLASSES:,} classes, none of them empty")
    if max(Counter(map(loosely, texts)).values()) > 1:
        raise ValueError("two of them differ only in case or spacing")
    return in_natural_order(texts)


def _known_methods(names: list[str]) -> list[str]:
    return [Registry().part(name).name for name in names]


def _peers(fingerprints: dict[str, str]) -> dict[str, str]:
    peers = {tidy(name): text.strip().lower() for name, text in fingerprints.items()}
    if odd := [name for name, text in peers.items() if not re.fullmatch(FINGERPRINT, text)]:
        raise ValueError(f"the fingerprint of '{odd[0]}' should be six groups of four characters, joined by hyphens")
    if len(set(peers.values())) < len(peers):
        raise ValueError("two sites have the same fingerprint, and each needs a key of its own")
    return peers


AddressText = Annotated[str, AfterValidator(lambda text: str(Address.of(text)))]
ClassNames = Annotated[list[str | int], AfterValidator(_class_names)]
MethodNames = Annotated[list[str], AfterValidator(_known_methods)]


class FederationSettings(MissingRule):
    """The table `[federation]`."""

    address: AddressText = Field(description="HOST:PORT, as the sites reach the coordinator.")
    listen: AddressText | None = Field(
        None,
        description="Where to listen. By default that port on all interfaces, unless the host is loopback.",
    )
    classes: ClassNames = Field(description="Every class. A site may hold any of them, and no other.")

    @property
    def listening(self) -> Address:
        """The address to which nginx binds."""
        public = Address.of(self.listen or self.address)
        if self.listen or (public.is_loopback and public.host != "localhost"):
            return public
        everywhere = "::" if ":" in public.host else "0.0.0.0"
        return public._replace(host="127.0.0.1" if public.is_loopback else everywhere)


class Policy(Settings):
    """The table `[policy]`, with which a site limits what may leave it."""

    allow: MethodNames | None = Field(
        None, description="The only methods and add-ons to take part in. By default, all."
    )
    refuse: MethodNames = Field([], description="Methods and add-ons not to take part in.")
    min_rows: Count = Field(
        5, description="No statistic over fewer rows leaves. A smaller class is kept out of training."
    )
    share_noise_rate: bool = Field(
        False, description="Let the coordinator's report show the noise rate and the flags' count."
    )
    share_class_counts: bool = Field(False, description="Let it show how many rows each class has here.")
    share_accuracy: bool = Field(False, description="Let it show [what this site gained](shipping.md#what-each-site-gains).")
    peers: Annotated[dict[str, str], AfterValidator(_peers)] = Field(
        {}, description="The other sites' fingerprints by name. A site that has any takes part only under secure sums."
    )
    epsilon: Epsilon | None = Field(
        None,
        description="The site's lifetime [privacy budget](privacy.md#the-budget). It then joins only private runs.",
    )
    delta: Delta = Field(DEFAULT_DELTA, description="The δ at which that budget is counted.")
    whole_noise: bool = Field(False, description="Refuse a private run that relies on the other sites' noise too.")

    def under_differential_privacy(self) -> Policy:
        """Return the policy without what lets one row move others, or shows an exact figure."""
        consents = {name: False for name in Policy.model_fields if name.startswith("share_")}
        return self.model_copy(update={"min_rows": 1, **consents})

    def others_than(self, site: str) -> dict[str, str]:
        """Return `peers` without this site, so that all sites can use the same list."""
        return {name: fingerprint for name, fingerprint in self.peers.items() if name != site}

    def permits(self, parts: list[str]) -> bool:
        """Return whether the site takes part in a run of the method and add-ons with these names."""
        return not set(parts) & set(self.refuse) and (self.allow is None or set(parts) <= set(self.allow))
