"""Prints each command's flags, with their variables and defaults."""

import json

import typer

from shortlist.cli.app import app


def flags():
    return {
        f"{name} {flag}": [parameter.envvar, str(parameter.default)]
        for name, command in typer.main.get_command(app).commands.items()
        for parameter in command.params
        for flag in parameter.opts
    }


if __name__ == "__main__":
    print(json.dumps(flags()))
