"""Refuses an option that takes one value and was given two. Click would silently keep the last."""

import sys
from contextlib import suppress
from copy import copy

import click
from typer.core import TyperGroup

from fedgeom.utils.errors import InputError
from fedgeom.utils.text import printable


class StrictGroup(TyperGroup):
    """A group of commands that checks each command's arguments for repeats before it runs."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command is not None and not isinstance(command, TyperGroup):
            with suppress(click.UsageError):  # The command's own parsing reports it.
                _check(command, click.Context(command, ctx, name), arguments)
        return name, command, arguments


def _check(command: click.Command, context: click.Context, arguments: list[str]) -> None:
    options = [option for option in command.params if isinstance(option, click.Option) and not option.is_flag]
    collecting = [copy(parameter) for parameter in command.params]
    for parameter in collecting:
        parameter.multiple = any(parameter.name == option.name for option in options)
    given, _, _ = click.Command(None, params=collecting).make_parser(context).parse_args(list(arguments))
    for option in options:
        flag, values = option.opts[0], list(dict.fromkeys(given.get(option.name or "", ())))
        if len(values) > 1 and not option.multiple:
            raise InputError(f"{flag} takes one value, but was given '{values[0]}' and '{values[1]}'. Give it once.")
        last = {value.partition("=")[0].strip(): value for value in values}
        for value in values if flag in ("--set", "--rename-class") else ():
            if (final := last[value.partition("=")[0].strip()]) != value:
                print(printable(f"Warning: {flag} {value} has no effect, as {flag} {final} follows."), file=sys.stderr)
