"""`boxwright minify`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from boxwright._cli.options import declare_tool, positive_number, report
from boxwright._cli.usage_error import UsageError

if TYPE_CHECKING:
    from boxwright._cli.workload import Workload

HELP = "shrink a bug of Boxwright's to a script that repeats it"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Looks for an exception, a crash, a hang or a wrong result in compiling and running a model, names the pass or "
        "kernel at fault, and writes a small script that repeats it. The exit status is 1 if it finds one."
    )
    declare_tool(parser, _run)
    add = parser.add_argument
    add("-o", "--output", default="boxwright_repro.py", metavar="FILE", help="the script (default %(default)s)")
    add(
        "--timeout",
        type=positive_number,
        default=300,
        metavar="SECONDS",
        help="what counts as a hang (default %(default)s)",
    )


def _run(workload: Workload, options: argparse.Namespace) -> int:
    from boxwright._tools.minify.minify import minify

    try:
        found = minify(workload.model, *workload.calls, path=options.output, timeout=options.timeout)
    except OSError as error:
        raise UsageError(str(error)) from None
    return report(options, str(found), found.as_dict(), found.ok)
