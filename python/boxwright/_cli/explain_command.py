"""`boxwright explain`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from boxwright._cli.options import declare_tool, report
from boxwright._cli.usage_error import UsageError

if TYPE_CHECKING:
    from boxwright._cli.workload import Workload

HELP = "show what a model is compiled into, and what is not"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Compiles a model, calls it once for each input, and shows its kernels, sizes, guards, memory, fallbacks and "
        "recompiles. The exit status is 1 if anything runs in PyTorch, or there are more graphs than --max-graphs."
    )
    declare_tool(parser, _run)
    parser.set_defaults(needs_weights=False)  # Their values do not change what is compiled.
    add = parser.add_argument
    add("--full", action="store_true", help="list every kernel, buffer and requirement")
    add("--max-graphs", type=int, metavar="N", help="fail if the calls need more graphs than this")
    add(
        "--ir",
        nargs="?",
        const="",
        metavar="PASS",
        help="print the IR instead: after a pass, after 'capture', or final",
    )
    add("--graph", type=int, default=0, metavar="N", help="with --ir: of this graph (default 0)")
    add("--backward", action="store_true", help="with --ir and --train: of backward")


def _run(workload: Workload, options: argparse.Namespace) -> int:
    from boxwright._tools.explain.explain import explain

    if options.ir is None and (options.graph or options.backward):
        raise UsageError("--graph and --backward go with --ir")
    found = explain(workload.model, *workload.calls)
    passed = not found.fallbacks and (options.max_graphs is None or found.graphs <= options.max_graphs)
    if options.ir is None:
        return report(options, found.text(options.full), found.as_dict(), passed)
    try:
        ir = found.ir(options.ir or None, graph=options.graph, backward=options.backward)
    except ValueError as error:
        raise UsageError(f"--ir: {str(error).removeprefix('boxwright: ')}") from None
    return report(options, ir.rstrip(), found.as_dict() | {"ir": ir}, passed)
