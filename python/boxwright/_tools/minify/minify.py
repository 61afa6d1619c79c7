"""The function, and its result."""

from __future__ import annotations

import dataclasses
import functools
import math
import os
import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from boxwright import _native
from boxwright._tools.graphs.bound_graph import BoundGraph
from boxwright._tools.graphs.recording import Example, examples_of, threads_of
from boxwright._tools.minify.child_process import DiedError, in_child
from boxwright._tools.minify.compiler_stages import BACK_END, DIFFERENTIATE, PIPELINE, Failure
from boxwright._tools.minify.fault_search import FaultSearch, plain_torch
from boxwright._tools.minify.script import script_for
from boxwright._tools.minify.shrinking import Shrinker
from boxwright._values.wording import counted

_LONGEST_GRAPH_SHOWN = 40  # Lines.
_PLACES = {
    "capture": "the capture of the model's code",
    DIFFERENTIATE: "the derivation of backward",
    "lowering": "fusion or lowering",
    PIPELINE: "the pipeline as a whole, though in no stage alone",
}


@dataclasses.dataclass(frozen=True)
class Minified:
    """What `minify` returns. Print it for the report. If no fault was found, its attributes are empty.

    Attributes:
        failure: `"exception"`, `"crash"`, `"hang"` or `"wrong result"`.
        culprit: A pass's name, `"kernel OP"`, `"lowering"`, `"differentiate"`, `"pipeline"` or `"capture"`.
        ops: The ops that are left after shrinking.
        script: The text of a script that repeats the fault.
    """

    graphs: int  # How many of the model's graphs it tried.
    failure: str | None = None
    message: str = ""
    culprit: str | None = None
    in_backward: bool = False
    ops: list[str] = dataclasses.field(default_factory=list)
    origins: list[str] = dataclasses.field(default_factory=list)  # The modules and lines that they came from.
    graph: str = ""
    script: str = dataclasses.field(default="", repr=False)
    path: str | None = None  # Where the script was written.

    @property
    def ok(self) -> bool:
        """Whether no fault was found."""
        return self.failure is None

    def as_dict(self) -> dict[str, Any]:
        """What `boxwright minify --json` prints."""
        return {"ok": self.ok, **{name: value for name, value in vars(self).items() if name != "script"}}

    def __str__(self) -> str:
        if self.ok:
            return (
                f"No fault in the passes or the kernels, on {counted(self.graphs, 'graph')}. If results differ from "
                "eager's all the same, `boxwright verify` says whether a close cut explains it, or names the module."
            )
        if not self.graph:
            return (
                f"{self._summary()}\nIt fails outside any graph, so there is none to shrink. Please report this text."
            )
        lines = self.graph.splitlines()
        shown = lines if len(lines) <= _LONGEST_GRAPH_SHOWN else [*lines[:_LONGEST_GRAPH_SHOWN], "..."]
        graph = textwrap.indent("\n".join(line.partition(' @ "')[0][:200] for line in shown), "    ")
        script = f"\n\n`python {self.path}` repeats it. Please report it with that file." if self.path else ""
        return f"{self._summary()}\n\nShrunk to {counted(len(self.ops), 'op')}:\n{graph}{script}"

    def _summary(self) -> str:
        culprit = self.culprit or ""
        place = _PLACES.get(culprit) or (f"the {culprit}" if culprit.startswith("kernel ") else f"the pass {culprit}")
        half = ", in backward" if self.in_backward and culprit != DIFFERENTIATE else ""
        origins = "".join(f"\n  at {origin}" for origin in self.origins[:5])
        return f"{(self.failure or '').capitalize()} in {place}{half}: {self.message}{origins}"


def minify(
    model: Callable[..., Any],
    args: tuple[Any, ...],
    *more_args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    path: str | os.PathLike[str] | None = None,
    timeout: float = 300,
) -> Minified:
    """Looks for a bug of Boxwright's that these calls of `model` meet, and shrinks it to a script.

    In train mode, or if an argument requires a gradient, it covers backward too. Everything runs in child processes.

    Args:
        args: The arguments of a call. Each further tuple is another call, and `kwargs` go to all.
        path: Where to write the script, which is also the result's `script`.
        timeout: After so many seconds, compiling and running one graph counts as a hang.
    """
    examples = examples_of("minify", model, (args, *more_args), kwargs)
    if isinstance(timeout, bool) or not isinstance(timeout, (int, float)) or not 0 < timeout < math.inf:
        raise ValueError(f"boxwright: minify: timeout: expected a positive number of seconds, got {timeout!r}")
    if path is not None and (Path(path).is_dir() or not os.access(Path(path).parent, os.W_OK)):
        raise OSError(f"minify: cannot write the script to {os.fspath(path)}")
    attempt = functools.partial(_minified, model, examples, threads_of(model), timeout)
    try:
        try:
            result = in_child(lambda: attempt(careful=False), 0)
        except DiedError:
            result = in_child(lambda: attempt(careful=True), 0)
    except DiedError as death:
        failure = Failure.of_death(death)
        return Minified(0, failure.kind, failure.message, "capture")
    if path is None or not result.script:
        return result
    Path(path).write_text(result.script, encoding="utf-8")
    return dataclasses.replace(result, path=os.fspath(path))


def _minified(
    model: Callable[..., Any], examples: Sequence[Example], threads: int, timeout: float, careful: bool
) -> Minified:
    """Unless it is `careful`, it expects no crash or hang but one that the calls themselves meet."""
    search = FaultSearch(model, threads, timeout)
    found = search.in_calls(examples)
    graphs = len(search.bound_graphs) + bool(found and found.bound)
    is_deadly = found is not None and found.failure.kind != "exception"
    search.runner = search.runner._replace(in_children=careful or is_deadly)
    with plain_torch():
        if found and found.bound:
            found = search.narrowed(found)
        found = found or search.in_results()
        if found is None:
            return Minified(graphs)
        if found.bound is None:
            return Minified(graphs, found.failure.kind, found.failure.message.removeprefix("boxwright: "), "capture")
        suspect, failure = search.culprit(found.bound, found.failure)
        shrinker = Shrinker(search.runner, suspect.stage, suspect.bound, failure)
        shrinker.shrink()

    bound, failure = shrinker.bound, shrinker.failure
    result = Minified(
        graphs,
        failure.kind,
        failure.message,
        _part_of_back_end(bound) if suspect.stage == BACK_END else suspect.stage,
        suspect.is_backward or bool(bound.seeded),
        [node.op for node in bound.ops],
        list(dict.fromkeys(node.origin for node in bound.ops if node.origin)),
        str(bound.graph),
    )
    return dataclasses.replace(result, script=script_for(suspect.stage, bound, search.runner, result._summary()))


def _part_of_back_end(bound: BoundGraph) -> str:
    """The kernel, if only one is left."""
    kernels = {node.op for node in bound.ops if _native.runs_as_kernel(node.op)}
    return f"kernel {kernels.pop()}" if len(kernels) == 1 else "lowering"
