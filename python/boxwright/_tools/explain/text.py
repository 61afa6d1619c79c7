"""An explanation as text."""

from __future__ import annotations

import collections
import textwrap
from collections.abc import Iterator, Sequence

from boxwright._engine.recompiles import Recompile
from boxwright._tools.explain.programs import Half, Program
from boxwright._values.wording import counted, in_units

_ROWS_SHOWN = 8
_BUFFERS_SHOWN = 3
_WIDEST_EXPRESSION = 100


def text_of(
    graphs: int, fallbacks: Sequence[str], recompiles: Sequence[Recompile], programs: Sequence[Program], full: bool
) -> str:
    lines = [
        f"{counted(graphs, 'graph')}, {counted(len(fallbacks), 'fallback')}, {counted(len(recompiles), 'recompile')}"
    ]
    if fallbacks:
        lines += ["", "Runs in PyTorch:"]
        lines += [textwrap.indent(each.removeprefix("boxwright: "), "  ") for each in fallbacks]
    if recompiles:
        lines += ["", "Compiled again:"]
    for each in recompiles:
        lines += [f"  {each.reason}", *([f"    at {each.origin}"] if each.origin else [])]
        lines += [f"    called with {each.arguments}"] if each.arguments else []
    for number, program in enumerate(programs):
        lines += ["", f"Graph {number}{program.module and f', of {program.module}'}", *_program(program, full)]
    return "\n".join(lines)


def _program(program: Program, full: bool) -> Iterator[str]:
    def table(title: str, rows: Sequence[str], most: int = _ROWS_SHOWN) -> Iterator[str]:
        shown = rows if full or len(rows) <= most else [*rows[:most], f"and {len(rows) - most} more"]
        for position, row in enumerate(shown or ["none"]):
            yield f"  {'' if position else title:<10} {row}"

    def short(expression: str) -> str:
        return expression if full or len(expression) <= _WIDEST_EXPRESSION else f"{expression[:_WIDEST_EXPRESSION]}..."

    def half(title: str, part: Half) -> Iterator[str]:
        kinds = collections.Counter(kernel.name for kernel in part.kernels).most_common()
        summary = ", ".join(f"{count} {name}" for name, count in kinds)
        steps = [
            f"{number:4} {_at(' '.join(filter(None, (kernel.name, kernel.detail))), kernel.origin)}"
            for number, kernel in enumerate(part.kernels if full else ())
        ]
        yield from table(title, [f"{counted(len(part.kernels), 'kernel')}{summary and f': {summary}'}", *steps])
        memory = part.memory
        kept = f", of which {in_units(memory.kept_for_backward)} kept for backward" if memory.kept_for_backward else ""
        totals = [
            f"an arena of {in_units(memory.arena)} for {in_units(memory.temporaries)} in "
            f"{counted(len(memory.buffers), 'buffer')}{kept}",
            f"{in_units(memory.outputs)} of outputs, {in_units(memory.constants)} of prepared weights",
        ]
        buffers = [
            _at(
                f"{in_units(each.bytes)} {f'at offset {each.offset}' if each.offset >= 0 else 'from the library'}, "
                f"steps {each.first_step} to {each.last_step}",
                each.origin,
            )
            for each in memory.buffers
        ]
        yield from table("memory", [*totals, *buffers], len(totals) + _BUFFERS_SHOWN)

    yield from table("inputs", list(map(short, program.inputs)))
    yield from table("outputs", list(map(short, program.outputs)))
    yield from table("sizes", [f"{size.name} = {size.value}, from {size.source}" for size in program.sizes])
    yield from table("guards", [_at(short(each.condition), each.origin) for each in program.guards])
    if full:
        yield from table("requires", [_at(each.condition, each.origin) for each in program.requirements])
    yield from half("forward", program.forward)
    if program.backward:
        yield from half("backward", program.backward)


def _at(text: str, origin: str) -> str:
    return f"{text}  @ {origin}" if origin else text
