"""Reads the command line, and reports a failure in one message."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Sequence

from boxwright._cli.options import FAILED, INTERRUPTED, MISUSED
from boxwright._cli.usage_error import UsageError
from boxwright._errors import Error
from boxwright._version import __version__

# Each has a module NAME_command, with `HELP` and `declare(parser)`.
_COMMANDS = ("export", "quantize", "eval", "serve", "verify", "explain", "minify", "bench")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="boxwright", description="Tools for compiled detection models.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _COMMANDS:
        command = importlib.import_module(f"boxwright._cli.{name}_command")
        command.declare(commands.add_parser(name, help=command.HELP, allow_abbrev=False))
    options = parser.parse_args(arguments)
    try:
        return int(options.run(options))
    except (Error, OSError, UsageError) as error:
        print(error if isinstance(error, Error) else f"boxwright: {error}", file=sys.stderr)
        return MISUSED if isinstance(error, UsageError) else FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
