"""Rows of text as a table."""

from __future__ import annotations

from collections.abc import Sequence


def table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Markdown that is also aligned for a terminal. The last column can hold a long error, so it is not padded."""
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    widths[-1] = len(heading[-1])
    lines = [heading, ["-" * width for width in widths], *rows]
    padded = ([cell.replace("|", "/").ljust(width) for cell, width in zip(line, widths, strict=True)] for line in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)
