"""Prints each command's flags, with their variables and defaults."""

import json

import typer

from shortlist.cli.app import app


def spelled(default):
    """A flag that has become repeatable has its one default in a list."""
    return " ".join(default) if isinstance(default, list) else str(default)


def flags():
    return {
        f"{name} {flag}": [parameter.envvar, spelled(parameter.default)]
        for name, command in typer.main.get_command(app).commands.items()
        for parameter in command.params
        for flag in parameter.opts
    }


if __name__ == "__main__":
    print(json.dumps(flags()))
