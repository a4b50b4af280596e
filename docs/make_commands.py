"""Print docs/commands.md from the commands themselves: python docs/make_commands.py > docs/commands.md"""

import inspect
from collections.abc import Iterator
from typing import Any

import typer

from fedgeom.cli.commands import app

INTRODUCTION = """# Commands

`fedgeom --version` shows the release, and `--help` works after any command. `docs/make_commands.py` writes this page.

| Environment variable | Meaning |
|---|---|
| `FEDGEOM_CACHE` | The folder of [the cache](encoders.md#the-cache) |
| `FEDGEOM_DATASETS` | The folder of [public data sets](simulation.md#public-data-sets) |
| `FEDGEOM_MEMORY` | [How much memory](simulation.md#cores-and-memory) to count on |"""


def section(name: str, command: Any) -> Iterator[str]:
    if hasattr(command, "commands"):
        for word, own in command.commands.items():
            yield from section(f"{name} {word}".strip(), own)
        return
    options = [own for own in command.params if own.param_type_name == "option"]
    words = [own.metavar or own.name.upper() for own in command.params if own not in options]
    words += [spelt(own) for own in options if own.required]
    yield f"\n## {name}\n\n```text\n{' '.join(['fedgeom', name, *words])}\n```\n\n{inspect.cleandoc(command.help)}"
    if options:
        yield "\n| Flag | Default | Meaning |\n|---|---|---|"
    for own in options:
        default = own.show_default if isinstance(own.show_default, str) else "" if own.is_flag else own.default
        yield f"| `{spelt(own).replace('|', ' or ')}` | {'' if default is None else default} | {own.help} |"


def spelt(option: Any) -> str:
    return option.opts[0] if option.is_flag else f"{option.opts[0]} {option.metavar}"


print(INTRODUCTION, *section("", typer.main.get_command(app)), sep="\n")
