"""Reads the command line, and reports a failure in one message."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from boxwright._cli import export_command
from boxwright._cli.mistakes import UsageError
from boxwright._errors import Error
from boxwright._version import __version__

_FAILED, _MISUSED, _INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="boxwright", description="Tools for compiled detection models.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    export_command.declare(commands.add_parser("export", help="save a model as a .bxw file", allow_abbrev=False))
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except (Error, OSError, UsageError) as error:
        print(error if isinstance(error, Error) else f"boxwright: {error}", file=sys.stderr)
        return _MISUSED if isinstance(error, UsageError) else _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0
