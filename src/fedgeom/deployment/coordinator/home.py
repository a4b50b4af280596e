"""The coordinator's folder: its settings, its certificates, and the roster of the sites that may take part."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedgeom.config.run import RunSettings
from fedgeom.config.study import Study
from fedgeom.core.record import Record
from fedgeom.data.names import in_natural_order, loosely, tidy
from fedgeom.deployment import certificates
from fedgeom.deployment.invitations import Invitation, JoinRequest, Plan
from fedgeom.deployment.plan import SHARED_SECTIONS, example_tasks, settings_of, shared_tables
from fedgeom.deployment.settings import FederationSettings
from fedgeom.models.encoder_files import is_hub_name
from fedgeom.models.encoders import SHARED_KEYS
from fedgeom.pipeline.privacy import check_privacy
from fedgeom.reports.run_page import study_file
from fedgeom.utils.errors import InputError, unknown
from fedgeom.utils.files import read_json, remove_partial_copies, require_writable, write_bytes, write_json
from fedgeom.utils.settings import parse, require_known

FORMAT = 1
_LOCAL_SECTIONS = ("data", "encoder", "decision", "report", "pixels")
_SIMULATION_KEYS = ("name", "train", "sites", "site_column", "truth_column", "corrections", "train_rows")


class CoordinatorSettings:
    """The checked content of federation.toml, which is a study file for one run on data that is elsewhere."""

    def __init__(self, study: Study) -> None:
        self.tables = tables = {name: table for name, table in study.tables.items() if table != {}}
        require_known(tables, ("federation", "methods", "seeds", *SHARED_SECTIONS, *_LOCAL_SECTIONS), "")
        self.federation = parse(FederationSettings, tables.get("federation", {}), "federation")
        self.classes = tuple(map(str, self.federation.classes))
        if ":" in str(tables.get("methods")):
            raise InputError("Sites cannot run a method from a file. Install it on every machine, and give its name.")
        seeds, methods = Study(
            {key: table for key, table in tables.items() if key != "federation"}, study.folder
        ).axes()
        if len(seeds) * len(methods) > 1:
            raise InputError("A federation makes one run at a time. Name one method and one seed.")
        local = {name: tables.get(name, {}) for name in _LOCAL_SECTIONS}
        if not all(isinstance(table, Mapping) for table in local.values()):
            raise InputError("Each of data, encoder, decision, report and pixels must be a table of settings.")
        if misplaced := [key for key in _SIMULATION_KEYS if key in local["data"]]:
            raise InputError(f"data.{misplaced[0]} has no use at a coordinator, which holds no training data.")
        local["data"] = local["data"] | {"sites": {"elsewhere": Path()}}
        self.shared = shared_tables(tables)
        self.run: RunSettings = settings_of(methods[0], seeds[0], self.shared, local, study.folder)
        if self.run.privacy.secure_sums and self.federation.missing == "quorum":
            raise InputError(
                'Secure sums need the reply of every site that is asked. Set federation.missing to "wait" or "stop".'
            )

    def plan(self, sites: Sequence[str]) -> Record:
        """Return what every message of a run with these sites carries."""
        about = {"sites": sites, "classes": self.classes, "image_size": self.run.image_size}
        return {"method": self.run.method, "seed": self.run.seed, "tables": self.shared, **about}

    def check_privacy(self, sites: Sequence[str]) -> None:
        """Raise an `InputError` if these sites could not make the run under `[privacy]`, before any is asked."""
        if self.run.privacy.is_on:
            check_privacy(self.run, example_tasks(self.run, sites, self.classes)[0])

    @property
    def encoder(self) -> Record:
        """The encoder's settings for an invitation. A folder means nothing at a site, so only its name is given."""
        table = dict(self.tables.get("encoder", {}))
        if (name := table.get("name")) and not (isinstance(name, str) and is_hub_name(name)):
            table["name"] = Path(name).name
        return {key: value for key, value in table.items() if key in SHARED_KEYS and value is not None}


class Home:
    """The paths in a coordinator's folder, and the commands that change it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = path / "federation.toml"
        self.roster = path / "sites.json"
        self.status = path / "status.json"
        self.authority = path / "authority.pem"
        self.private = path / "private"
        self.authority_key = self.private / "authority.key"
        self.logs = path / "logs"

    @classmethod
    def existing(cls, path: Path) -> Home:
        """Return the folder, or raise an `InputError` unless `create` has made it."""
        if not (home := cls(path)).roster.exists():
            raise InputError(f"{path} is not a coordinator's folder. Make one with `fedgeom coordinator init`.")
        return home

    def create(self, overrides: Mapping[str, Any]) -> CoordinatorSettings:
        """Check the settings, given by their dotted keys, and then write them, a certificate authority and a roster."""
        require_writable(self.path)
        if self.roster.exists():
            raise InputError(f"{self.path} is a coordinator's folder already. To change it, edit {self.settings}.")
        if self.settings.exists() and not self.authority.exists():
            raise InputError(f"{self.settings} was not written by fedgeom, and is in the way. Move it.")
        settings = CoordinatorSettings(Study({}, Path()).with_overrides(overrides))
        self.renew()
        write_bytes(self.settings, study_file(settings.tables).encode())
        write_json(self.roster, {"format": FORMAT, "sites": {}, "revoked_keys": []}, secret=True)
        return settings

    def renew(self) -> None:
        """Make a new certificate authority, which outdates every invitation."""
        self.private.mkdir(mode=0o700, parents=True, exist_ok=True)
        for path in (self.authority, self.settings):
            remove_partial_copies(path)
        certificates.make_authority(self.authority, self.authority_key)

    def read_settings(self, overrides: Mapping[str, Any] | None = None) -> CoordinatorSettings:
        """Return the settings in federation.toml, with any overrides by their dotted keys."""
        return CoordinatorSettings(Study.read(self.settings).with_overrides(overrides or {}))

    def sites(self) -> dict[str, Record]:
        """Return the roster by site name. Each entry has a `state`, a `ticket`, and once approved a `key`."""
        sites = read_json(self.roster, FORMAT)["sites"]
        return {name: sites[name] for name in in_natural_order(sites)}

    def active_sites(self) -> Sequence[str]:
        """Return the names of the sites that a new run includes, which are all that are not revoked."""
        return [name for name, site in self.sites().items() if site["state"] != "revoked"]

    def invite(self, name: str, path: Path) -> Invitation:
        """Add the site to the roster unless it is there, and write its invitation to `path`."""
        name, settings = tidy(name), self.read_settings()
        with self._editing() as roster:
            sites = roster["sites"]
            if not name or any(loosely(other) == loosely(name) and other != name for other in sites):
                raise InputError(f"'{name}' is empty, or differs from another site's name only in case or spacing.")
            if name not in sites or sites[name]["state"] == "revoked":
                sites[name] = {"state": "invited", "ticket": secrets.token_hex(16)}
            invitation = Invitation(
                site=name,
                ticket=sites[name]["ticket"],
                address=settings.federation.address,
                authority=self.authority.read_text(),
                classes=[*settings.classes],
                encoder=settings.encoder,
                model=settings.shared["model"],
                plan=Plan(method=settings.run.method, tables=settings.shared),
            )
            if path.exists() and Invitation.read(path).site != name:
                raise InputError(f"{path} is another site's invitation. Choose another --out.")
            invitation.write(path)
        return invitation

    def approve(self, request: JoinRequest) -> None:
        """Accept the request's key for its site, provided that the request answers that site's invitation."""
        with self._editing() as roster:
            name, site = request.site, roster["sites"].get(request.site, {})
            if site.get("state") == "revoked" or request.key in roster["revoked_keys"]:
                raise InputError(f"'{name}' or its key was revoked. Invite it again, and have it delete its key file.")
            if not secrets.compare_digest(site.get("ticket", "").encode(), request.ticket.encode()) or not site:
                raise InputError(f"This request, in the name of '{name}', matches no invitation of {self.path}.")
            if site.get("key", request.key) != request.key:
                raise InputError(
                    f"'{name}' has another key already. If it has lost that, revoke it and invite it again."
                )
            if any(entry.get("key") == request.key for other, entry in roster["sites"].items() if other != name):
                raise InputError(f"'{name}' asks to join with another site's key. Each needs its own.")
            site |= {"state": "approved", "key": request.key}

    def revoke(self, name: str) -> None:
        """Remove the site's ticket and key, and refuse that key from now on."""
        with self._editing() as roster:
            if name not in roster["sites"]:
                raise unknown("site", name, roster["sites"]) if roster["sites"] else InputError("No site is invited.")
            roster["revoked_keys"] += filter(None, [roster["sites"][name].get("key")])
            roster["sites"][name] = {"state": "revoked"}

    @contextmanager
    def _editing(self) -> Iterator[Record]:
        from filelock import FileLock

        with FileLock(self.private / "sites.lock"):
            yield (roster := read_json(self.roster, FORMAT))
            write_json(self.roster, roster, secret=True)
