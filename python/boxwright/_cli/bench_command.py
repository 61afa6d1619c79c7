"""`boxwright bench`."""

from __future__ import annotations

import argparse
import sys
from typing import TYPE_CHECKING

from boxwright._cli.options import declare_tool, positive_number, report
from boxwright._cli.usage_error import UsageError

if TYPE_CHECKING:
    from boxwright._cli.workload import Workload

HELP = "time a model in eager, in Boxwright and in the other runtimes that are installed"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Times a model in eager, in Boxwright and in other runtimes, by turns. The exit status is 1 if Boxwright "
        "fails, differs from eager or is too slow. A peer's failure is only reported."
    )
    declare_tool(parser, _run)
    add = parser.add_argument
    peers = ["inductor", "onnxruntime", "openvino"]
    add("--peers", nargs="*", choices=peers, help="by default, all that are installed; with no name, none")
    add("--min-speedup", type=positive_number, metavar="RATIO", help="the least speed over eager's that passes")
    add("--rounds", type=int, default=9, metavar="N", help="turns of each contender (default: %(default)s)")
    add("--threads", type=int, metavar="N", help="for each contender (default: PyTorch's)")
    add("--timeout", type=positive_number, default=1800, metavar="SECONDS", help="for each step (default: %(default)s)")


def _run(workload: Workload, options: argparse.Namespace) -> int:
    from boxwright._tools.bench.bench import bench

    settings = {name: getattr(options, name) for name in ("peers", "rounds", "threads", "timeout")}
    try:
        result = bench(workload.model, workload.args, **settings, progress=lambda step: print(step, file=sys.stderr))
    except (TypeError, ValueError) as error:
        if not str(error).startswith("boxwright: "):
            raise
        raise UsageError(str(error).removeprefix("boxwright: ")) from None

    text, least = str(result), options.min_speedup
    is_too_slow = least is not None and result.speedup is not None and result.speedup < least
    if is_too_slow:
        text += f"\nTOO SLOW: --min-speedup asks for {least:g}x."
    passed = result.ok and not is_too_slow
    return report(options, text, result.as_dict() | {"ok": passed, "min_speedup": least}, passed)
