"""Writes a failing graph as a script that needs no model, and is what that script calls."""

from __future__ import annotations

import base64
import sys
import textwrap
import zlib
from collections.abc import Sequence

import torch
from torch import Tensor

from boxwright import _native
from boxwright._tools.graphs.bound_graph import BoundGraph, noise, parsed
from boxwright._tools.minify.compiler_stages import StageRunner, failure_of
from boxwright._tools.minify.shrinking import LARGEST_LITERAL
from boxwright._torch import build
from boxwright._version import __version__

__all__ = ["noise", "reproduce", "script_for", "unpacked"]

_TEMPLATE = """\
# {summary}
#
# Written by Boxwright {version} on {backend}, with PyTorch {torch}.
# It exits with 1 while the fault is there. With --here it runs in this process, for a debugger.

import sys
from math import inf, nan

import torch

from boxwright._tools.minify.script import noise, reproduce, unpacked

GRAPH = r'''
{graph}'''
INPUTS = [{inputs}]
PARAMETERS = [{parameters}]

sys.exit(reproduce({stage!r}, GRAPH, INPUTS, PARAMETERS, wanted={wanted}, threads={threads}, seconds={seconds:g}{gpu}))
"""


def script_for(stage: str, bound: BoundGraph, runner: StageRunner, summary: str) -> str:
    lines = [f"\n    {_expression(tensor, number)}," for number, tensor in enumerate(bound.sources)]
    inputs, parameters = lines[: len(bound.inputs)], lines[len(bound.inputs) :]
    return _TEMPLATE.format(
        summary="\n# ".join(summary.splitlines()),
        version=__version__,
        backend=f"cpu {_native.active_isa()}",
        torch=build.VERSION,
        graph=str(bound.graph).replace("'", "\\27"),
        inputs="".join(inputs) + "\n" * bool(inputs),
        parameters="".join(parameters) + "\n" * bool(parameters),
        stage=stage,
        wanted=list(bound.wanted),
        threads=runner.threads,
        seconds=runner.seconds,
        gpu=", for_gpu=True" if bound.gpu else "",
    )


def _expression(tensor: Tensor, number: int) -> str:
    shape = list(tensor.shape)
    if tensor.numel() <= LARGEST_LITERAL:
        return f"torch.tensor({tensor.flatten().tolist()}, dtype={tensor.dtype}).reshape({shape})"
    if tensor.is_floating_point() and torch.equal(tensor, noise(shape, tensor.dtype, number)):
        return f"noise({shape}, {tensor.dtype}, seed={number})"
    data = base64.b64encode(zlib.compress(tensor.flatten().contiguous().view(torch.uint8).numpy().tobytes())).decode()
    rows = textwrap.indent("\n".join(data[start : start + 112] for start in range(0, len(data), 112)), " " * 8)
    return f'unpacked({shape}, {tensor.dtype}, """\n{rows}""")'


def unpacked(shape: Sequence[int], dtype: torch.dtype, text: str) -> Tensor:
    return torch.frombuffer(bytearray(zlib.decompress(base64.b64decode(text))), dtype=dtype).reshape(tuple(shape))


def reproduce(
    stage: str,
    graph: str,
    inputs: list[Tensor],
    parameters: list[Tensor],
    wanted: list[int],
    threads: int,
    seconds: float,
    for_gpu: bool = False,
) -> int:
    """Runs `stage` on the graph, says what happened, and gives the exit status. It needs no GPU, even `for_gpu`."""
    bound = parsed(graph, inputs, parameters, wanted, (), torch.device("cuda") if for_gpu else None)
    if "--here" in sys.argv[1:]:
        torch.set_num_threads(1)
        failure = failure_of(stage, bound, threads)
    else:
        failure = StageRunner(threads, seconds).run(stage, bound)
    print(f"{stage}: {failure.kind}: {failure.message}" if failure else f"{stage}: no fault")
    return 1 if failure else 0
