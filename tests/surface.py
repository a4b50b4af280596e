"""Print all that users' programs may rely on, one thing to a line: python tests/surface.py > tests/surface.txt"""

import dataclasses
import inspect
import re
import tempfile
from pathlib import Path

import typer

import fedgeom
import fedgeom.extend
import fedgeom.testing
from fedgeom.cli.commands import app
from fedgeom.testing.toys import blobs

DOCS = Path(__file__).parents[1] / "docs"


def signature(name, function):
    yield name
    for place, own in enumerate(inspect.signature(function).parameters.values()):
        position = f"{place}: " * (own.kind is not own.KEYWORD_ONLY)
        plain = isinstance(own.default, str | int | float | None)
        default = "" if own.default is own.empty else f"={own.default!r}" if plain else "=..."
        if own.name != "self" and not own.name.startswith("_"):
            yield f"{name}({position}{own.name}{default})"


def python_names():
    """Of the parts of a method, only the members that the docs name are public."""
    code = re.findall(r"```.*?```|`[^`]+`", _pages("own-method", "architecture", "api"), re.DOTALL)
    documented = set(re.findall(r"\w+", " ".join(code)))
    for module in (fedgeom, fedgeom.extend, fedgeom.testing):
        for name in module.__all__:
            thing, full = getattr(module, name), f"{module.__name__}.{name}"
            is_built_by_users = inspect.isfunction(thing) or name in ("Run", "Audit", "Exchange", "Outcome", "Upload")
            yield from signature(full, thing) if is_built_by_users else [full]
            if inspect.isclass(thing) and not issubclass(thing, Exception):
                fields = [own.name for own in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
                ours = [base for base in thing.__mro__ if base.__module__.startswith("fedgeom")]
                for member in sorted({*fields, *(own for base in ours for own in vars(base))} & documented):
                    found = getattr(thing, member, None)
                    if not member.startswith("_"):
                        label = f"{full}.{member}"
                        yield from signature(label, found) if inspect.isfunction(found) else [label]


def flags(name, command):
    yield name
    for place, own in enumerate(command.params):
        yield f"{name} {own.opts[0] if own.param_type_name == 'option' else f'<{place}: {own.name}>'}"
    for word, own in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {word}", own)


def keys():
    """The page is generated from the settings, and another test keeps it current."""
    for section in _pages("settings").split("\n## ")[1:]:
        title, *lines = section.splitlines()
        for line in lines:
            if found := re.match(r"(?:\| )?`(\w+)`", line):
                yield f"key {title}.{found[1]}"
                choices = re.search(r"[Oo]ne of ((?:`[^`]+`,? ?)+)", line)
                yield from (
                    f"key {title}.{found[1]} = {own}" for own in re.findall(r"`(.+?)`", choices[1] if choices else "")
                )


def outputs():
    study = {"data": {"train": blobs(), "test": blobs(40)}, "noise": {"kind": "symmetric"}, "split": {"sites": 2}}
    with tempfile.TemporaryDirectory() as out:
        (row,) = fedgeom.run(study, out=out, settings={"report.pages": False}, progress=False)
        run = fedgeom.Run(Path(out, "runs", row["run"]))
        site = run.summary["sites"][0]
        records = {"results.csv": row, "summary.json": run.summary, "summary.json sites": site}
        records |= {f"summary.json {name}": run.summary[name] for name in ("test", "detection")}
        records |= {"audit.csv": run.audit(site["name"])[0], "methods --json": fedgeom.list_methods()[0]}
    return (f"{name}: {key}" for name, record in records.items() for key in record)


def _pages(*names):
    return "".join((DOCS / f"{name}.md").read_text(encoding="utf-8") for name in names)


def surface():
    lines = [*python_names(), *flags("fedgeom", typer.main.get_command(app)), *keys(), *outputs()]
    lines += [f"method {own['name']}" for own in fedgeom.list_methods() if own["family"] != "installed"]
    return [*dict.fromkeys([*lines, *(f"preset {own['name']}" for own in fedgeom.list_presets())])]


if __name__ == "__main__":
    print(*surface(), sep="\n")
