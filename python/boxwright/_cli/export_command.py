"""`boxwright export`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from boxwright._cli.options import PASSED, declare_model
from boxwright._cli.usage_error import UsageError, library

HELP = "save a model as a .bxw file"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = "Saves a model as one file, which runs without Python or PyTorch."
    declare_model(parser, saves=True)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="the .bxw file to write")
    add("--class-names", type=Path, metavar="FILE", help="UTF-8 text with a name on each line, from label 0")
    add("--assume-example", action="store_true", help="if need be, save only the example's way through the code")
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    library("torch", "exporting")
    from boxwright._cli.models import build_model
    from boxwright._export.export import export_with_properties

    class_names = options.class_names and _read_names(options.class_names)
    for source in (options.weights, options.model):
        if source and Path(source).resolve() == options.output.resolve():
            raise UsageError(f"--output would replace the checkpoint {source}")
    found = build_model(options)
    names = class_names or found.class_names
    export_with_properties(
        found.model,
        found.args,
        options.output,
        names,
        None,
        found.properties,
        options.assume_example,
        options.in_float16,
    )
    print(f"wrote {options.output} ({options.output.stat().st_size / 1e6:.1f} MB)", file=sys.stderr)
    return PASSED


def _read_names(path: Path) -> list[str]:
    """An empty line before the last name is a label without one."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text or not text.strip():
        raise UsageError(f"{path}: expected UTF-8 text with a class name on each line")
    return [line.strip() for line in text.rstrip().split("\n")]
