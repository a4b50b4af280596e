"""The commands of a real federation. Each imports its parts as it runs, as they need the extra `[flower]`."""

import json
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from fedgeom.api.training import Run
from fedgeom.cli import display, flags
from fedgeom.config.study import parse_assignments
from fedgeom.outputs.run_folder import folder_name
from fedgeom.utils.locks import locked
from fedgeom.utils.progress import Progress
from fedgeom.utils.text import printable

if TYPE_CHECKING:
    from fedgeom.deployment.coordinator.home import Home

coordinator = typer.Typer(no_args_is_help=True, help="Run a federation whose sites are on other machines.")

Folder = Annotated[Path, Argument(metavar="DIR")]
SiteName = Annotated[str, Argument(metavar="SITE")]
Method = Annotated[str | None, Option(metavar="NAME", help="See `fedgeom methods`.", show_default="fedjoint")]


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


@coordinator.command()
def init(
    folder: Folder,
    address: Annotated[str, Option(metavar="HOST:PORT", help="This machine, as the sites reach it.")],
    classes: Annotated[str, Option(metavar="A,B,...", help="Every class, with commas between.")],
    method: Method = None,
    model: flags.ModelName = None,
    test: flags.TestData = None,
    encoder: flags.EncoderName = None,
    image_size: flags.ImageSize = None,
    assignments: flags.Set = None,
) -> None:
    """Make a coordinator's folder, with its settings and certificates."""
    _require_flower()
    from fedgeom.deployment.coordinator.home import Home

    shortcuts: dict[str, Any] = {
        "federation.address": address,
        "federation.classes": classes.split(","),
        "methods": method,
    }
    shortcuts |= {"model.name": model, "data.test": test, "encoder.name": encoder, "encoder.image_size": image_size}
    home = Home(folder)
    home.create(_given(assignments, shortcuts))
    print(f"Made {folder}. Its settings are in {home.settings}.\nNext: fedgeom coordinator invite {folder} SITE")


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
    """Let in the sites that sent these files. It takes effect at once."""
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
    """Shut a site out, at once and for good, unless it is invited again."""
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
    seed: Annotated[int | None, Option(metavar="N", help="Decides every random draw.", show_default="0")] = None,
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
    """Show the sites, how far the run is, and whom it is waiting for."""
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
    policy: Annotated[Path | None, Option(metavar="FILE.toml", help="What may leave this site.")] = None,
    corrections: flags.Corrections = None,
    encoder: Annotated[Path | None, Option(metavar="FOLDER", help="A copy of the encoder, to work offline.")] = None,
    label_column: flags.LabelColumn = "label",
    group_column: flags.GroupColumn = None,
    rename_class: flags.RenameClass = None,
    key: Annotated[
        Path | None, Option(metavar="FILE", help="The site's private key.", show_default="beside INVITATION")
    ] = None,
    give_up: Annotated[
        float | None,
        Option(min=0, metavar="SECONDS", help="Stop after so long with no coordinator.", show_default="never"),
    ] = None,
    assignments: flags.Set = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Let the next run's results replace those in --out.")
    ] = False,
) -> None:
    """Take part in a federation with this machine's data.

    INVITATION is the file from the coordinator. DATA is a folder with a subfolder for each class, or a table.
    """
    _require_flower()
    from fedgeom.deployment.site.join import join

    shortcuts: dict[str, Any] = {
        "data.corrections": corrections,
        "encoder.name": encoder and encoder.absolute(),
        "data.group_column": group_column,
    }
    shortcuts |= {
        "data.label_column": None if label_column == "label" else label_column,
        "data.rename_classes": flags.renamings(rename_class),
    }
    options: dict[str, Any] = {"key_file": key, "settings_file": policy, "overwrite": overwrite, "give_up": give_up}
    folder = join(
        invitation, data.absolute(), out, overrides=_given(assignments, shortcuts), progress=Progress(True), **options
    )
    display.show_run(Run(folder.path))
    print(f"All that left this site: {folder.outgoing}")
