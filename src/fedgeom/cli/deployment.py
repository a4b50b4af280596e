"""The commands of a real federation. Each imports its parts as it runs, as they need the extra `[flower]`."""

import csv
import json
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from fedgeom.api.training import Run
from fedgeom.cli import display, flags
from fedgeom.config.study import parse_assignments
from fedgeom.outputs.run_folder import RunFolder, folder_name
from fedgeom.utils.errors import InputError, quote_names
from fedgeom.utils.locks import locked
from fedgeom.utils.progress import Progress
from fedgeom.utils.text import printable

if TYPE_CHECKING:
    from fedgeom.deployment.coordinator.home import Home

coordinator = typer.Typer(no_args_is_help=True, help="Run a federation whose sites are on other machines.")

Folder = Annotated[Path, Argument(metavar="DIR")]
SiteName = Annotated[str, Argument(metavar="SITE")]
Method = Annotated[
    str | None, Option(metavar="NAME", help="A method that `fedgeom methods` lists.", show_default="fedjoint")
]
PolicyFile = Annotated[Path | None, Option(metavar="FILE.toml", help="The site's policy, which limits what it sends.")]
PeersFile = Annotated[
    Path | None,
    Option(metavar="FILE", help="A file with every site's line from `fedgeom fingerprint`, for secure sums."),
]
KeyFile = Annotated[
    Path | None, Option(metavar="FILE", help="The site's private key.", show_default="beside INVITATION")
]


def _require_flower() -> None:
    import_module("fedgeom.engines.remote.flower")


def _home(folder: Path) -> "Home":
    _require_flower()
    from fedgeom.deployment.coordinator.home import Home

    return Home.existing(folder)


def _given(assignments: list[str] | None, shortcuts: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in shortcuts.items() if value not in (None, [], {})} | parse_assignments(
        assignments or ()
    )


def _class_list(text: str) -> list[str]:
    try:
        return next(csv.reader([text], skipinitialspace=True, strict=True))
    except csv.Error:
        raise InputError(
            """--classes has a stray quote or line break. Write a name with a comma as '"a,b",c'."""
        ) from None


def _peers(path: Path | None) -> dict[str, Any]:
    from fedgeom.deployment.site.peers import read_peers

    return {"policy.peers": read_peers(path)} if path else {}


@coordinator.command()
def init(
    folder: Folder,
    address: Annotated[str, Option(metavar="HOST:PORT", help="The address at which the sites reach this machine.")],
    classes: Annotated[
        str, Option(metavar="A,B,...", help="The names of all classes, separated by commas as in a line of CSV.")
    ],
    method: Method = None,
    model: flags.ModelName = None,
    test: flags.TestData = None,
    encoder: flags.EncoderName = None,
    image_size: flags.ImageSize = None,
    precision: flags.Precision = None,
    secure_sums: Annotated[
        bool,
        Option("--secure-sums", help="Make the sites mask their replies, so that the coordinator sees only their sum."),
    ] = False,
    assignments: flags.Set = None,
) -> None:
    """Make a coordinator's folder, with its settings and certificates."""
    _require_flower()
    from fedgeom.deployment.coordinator.home import Home

    shortcuts: dict[str, Any] = {
        "federation.address": address,
        "federation.classes": _class_list(classes),
        "methods": method,
        "encoder.precision": precision,
        "privacy.secure_sums": secure_sums or None,
    }
    shortcuts |= {"model.name": model, "data.test": test, "encoder.name": encoder, "encoder.image_size": image_size}
    home = Home(folder)
    names = home.create(_given(assignments, shortcuts)).classes
    print(f"Made {folder}, with {len(names):,} classes: {printable(quote_names(names, 30))}.")
    print(f"Its settings are in {home.settings}.\nNext: fedgeom coordinator invite {folder} SITE")


@coordinator.command()
def invite(
    folder: Folder,
    name: SiteName,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The file to write.", show_default="SITE.invitation")
    ] = None,
) -> None:
    """Write the file that a site needs to join."""
    home, path = _home(folder), out or Path(f"{folder_name(name)}.invitation")
    from fedgeom.deployment.certificates import fingerprint

    invitation = home.invite(name, path)
    print(
        f"Send {path} to '{printable(invitation.site)}'. "
        f"This coordinator's fingerprint is {fingerprint(invitation.authority)}."
    )


@coordinator.command()
def approve(folder: Folder, requests: Annotated[list[Path], Argument(metavar="REQUEST...")]) -> None:
    """Approve the sites that sent these request files. They can connect immediately."""
    home = _home(folder)
    from fedgeom.deployment.certificates import fingerprint
    from fedgeom.deployment.invitations import JoinRequest

    for request in [*map(JoinRequest.read, requests)]:
        home.approve(request)
        print(
            f"Approved '{printable(request.site)}'. Check with it that its fingerprint is {fingerprint(request.key)}."
        )


@coordinator.command()
def revoke(folder: Folder, name: SiteName) -> None:
    """Revoke a site's access immediately. It can return only with a new invitation."""
    _home(folder).revoke(name)
    print(f"Revoked '{printable(name)}'.")


@coordinator.command()
def renew(folder: Folder) -> None:
    """Replace the certificate authority. Every site then needs a new invitation, and keeps its key."""
    home = _home(folder)
    with locked(folder):
        home.renew()
    print("Renewed. Now invite every site again.")


@coordinator.command()
def start(
    folder: Folder,
    out: flags.Out,
    method: Method = None,
    test: flags.TestData = None,
    seed: Annotated[int | None, Option(metavar="N", help="The random seed.", show_default="0")] = None,
    assignments: flags.Set = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Wait for the invited sites, train with them, and write the model and the report."""
    home, progress = _home(folder), Progress(shown=True)
    settings = home.read_settings(_given(assignments, {"methods": method, "data.test": test, "seeds": seed}))
    from fedgeom.deployment.coordinator.servers import find_nginx
    from fedgeom.deployment.coordinator.start import coordinate
    from fedgeom.deployment.coordinator.transport import FlowerTransport

    find_nginx()
    display.show_run(
        Run(
            coordinate(
                home, settings, out, overwrite, FlowerTransport(home, settings.federation, progress), progress
            ).path
        )
    )


@coordinator.command()
def status(folder: Folder, as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """Show the sites, the run's progress, and which sites it is waiting for."""
    home = _home(folder)
    from fedgeom.deployment.coordinator.status import status_of

    if as_json:
        print(json.dumps(status_of(home), indent=2))
    else:
        display.show_status(status_of(home))


def site(
    invitation: Path,
    data: Path,
    out: flags.Out,
    policy: PolicyFile = None,
    peers: PeersFile = None,
    test: Annotated[
        list[str] | None,
        Option(metavar="DATA", help="Labelled test data for measuring this site's gain. It is never sent."),
    ] = None,
    corrections: flags.Corrections = None,
    encoder: Annotated[
        Path | None, Option(metavar="FOLDER", help="A local copy of the encoder, for use offline.")
    ] = None,
    label_column: flags.LabelColumn = "label",
    text_column: flags.TextColumn = None,
    group_column: flags.GroupColumn = None,
    rename_class: flags.RenameClass = None,
    key: KeyFile = None,
    give_up: Annotated[
        float | None,
        Option(
            min=0,
            metavar="SECONDS",
            help="Stop if the coordinator cannot be reached for this long.",
            show_default="never",
        ),
    ] = None,
    assignments: flags.SetPolicy = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Let the next run's results replace those in --out.")
    ] = False,
) -> None:
    """Take part in a federation with this machine's data.

    INVITATION is the file from the coordinator. DATA is a folder with a subfolder for each class, or a table.
    """
    _require_flower()
    from fedgeom.deployment.site.join import join

    plain_test, named_tests = flags.tests(test)
    shortcuts: dict[str, Any] = {
        "data.test": plain_test,
        "data.site_tests": {name: path.absolute() for name, path in named_tests.items()},
        "data.corrections": corrections,
        "encoder.name": encoder and encoder.absolute(),
        "data.text_column": text_column,
        "data.group_column": group_column,
    }
    shortcuts |= {
        "data.label_column": None if label_column == "label" else label_column,
        "data.rename_classes": flags.renamings(rename_class),
        **_peers(peers),
    }
    options: dict[str, Any] = {"key_file": key, "settings_file": policy, "overwrite": overwrite, "give_up": give_up}
    folder = join(
        invitation, data.absolute(), out, overrides=_given(assignments, shortcuts), progress=Progress(True), **options
    )
    display.show_run(Run(folder.path))
    print(f"All that left this site: {folder.outgoing}")
    print(f"In plain words: fedgeom disclosure {invitation} --run {out}")


def fingerprint(invitation: Path, key: KeyFile = None) -> None:
    """Print the fingerprint of this site's key, for the other sites' --peers file.

    INVITATION is the file from the coordinator. The key is created if it does not exist. Send the printed line
    directly to the other sites, never through the coordinator.
    """
    _require_flower()
    from fedgeom.deployment import certificates
    from fedgeom.deployment.invitations import Invitation
    from fedgeom.deployment.site.join import site_key

    invited = Invitation.read(invitation)
    public = certificates.public_text(site_key(invited, invitation, key, Progress(True)))
    print(certificates.fingerprint(public), printable(invited.site))


def disclosure(
    invitation: Path,
    policy: PolicyFile = None,
    peers: PeersFile = None,
    method: Annotated[
        str | None, Option(metavar="NAME", help="Describe this method instead of the one in the invitation.")
    ] = None,
    run: Annotated[
        Path | None,
        Option(metavar="DIR", help="The site's output folder. The statement then includes what was actually sent."),
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE.html", help="Write an HTML page instead of printing.")] = None,
    assignments: flags.SetPolicy = None,
) -> None:
    """Say what leaves this site, who sees it and what protects it, for a privacy officer.

    INVITATION is the file from the coordinator. No data is read, and no connection is made.
    """
    from fedgeom.deployment.invitations import Invitation
    from fedgeom.deployment.site.disclosure import after_run, before_run
    from fedgeom.deployment.site.local_data import read_site_settings
    from fedgeom.deployment.site.outgoing import read_log
    from fedgeom.reports.statement import as_text, write_statement

    if out and out.suffix != ".html":
        raise InputError(f"The statement is a web page, so --out should end in .html, unlike {out}.")
    if run and method:
        raise InputError("With --run, the statement is on the method that ran. Leave out --method.")
    invited, rules = Invitation.read(invitation), read_site_settings(policy, _given(assignments, _peers(peers)))[1]
    statement = (
        after_run(invited, rules, read_log(RunFolder(run).outgoing)) if run else before_run(invited, rules, method)
    )
    if out:
        write_statement(out, statement)
    print(f"Wrote {out}." if out else as_text(statement))
