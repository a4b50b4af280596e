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

    address: AddressText = Field(description="The HOST:PORT at which the sites reach the coordinator.")
    listen: AddressText | None = Field(
        None,
        description="The address to listen on. The default is the port of `address` on all interfaces, or on "
        "loopback only if its host is loopback.",
    )
    classes: ClassNames = Field(
        description="The names of all classes. A site may lack some of them, but may not have others."
    )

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
        None, description="The site takes part only in these methods and add-ons. By default all are allowed."
    )
    refuse: MethodNames = Field([], description="The site refuses to take part in these methods and add-ons.")
    min_rows: Count = Field(
        5,
        description="The site sends no statistic that is computed from fewer rows than this. A class with fewer "
        "rows is left out of training.",
    )
    share_noise_rate: bool = Field(
        False,
        description="Let the coordinator's report show this site's estimated noise rate and its number of flagged "
        "labels.",
    )
    share_class_counts: bool = Field(
        False, description="Let the coordinator's report show this site's number of rows in each class."
    )
    share_accuracy: bool = Field(
        False,
        description="Let the coordinator's report show [what this site gained](shipping.md#what-each-site-gains).",
    )
    peers: Annotated[dict[str, str], AfterValidator(_peers)] = Field(
        {},
        description="The other sites' fingerprints, as a table of name = fingerprint. If it is set, the site "
        "refuses runs without secure sums.",
    )
    epsilon: Epsilon | None = Field(
        None,
        description="The site's total [privacy budget](privacy.md#the-budget) over all runs. If it is set, the "
        "site refuses runs without differential privacy.",
    )
    delta: Delta = Field(DEFAULT_DELTA, description="The δ at which the privacy budget is accounted.")
    whole_noise: bool = Field(
        False,
        description="Refuse a private run in which this site adds only a share of the noise and relies on the "
        "other sites for the rest.",
    )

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
