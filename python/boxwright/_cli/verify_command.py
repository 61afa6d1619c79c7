"""`boxwright verify`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import boxwright
from boxwright._cli.options import declare_tool, report
from boxwright._cli.usage_error import UsageError, library

if TYPE_CHECKING:
    from boxwright._cli.workload import Workload

HELP = "check that the compiled model agrees with eager PyTorch"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = "Runs a model in eager, compiled and in float64, and says where and why they differ."
    declare_tool(parser, _run)
    add = parser.add_argument
    add("--saved", type=Path, metavar="FILE", help="check this .bxw file, which was exported from MODEL")
    add("--strict", action="store_true", help="fail if anything runs in PyTorch")
    add("--draw", type=Path, metavar="FILE", help="save a picture of both results, side by side")


def _run(workload: Workload, options: argparse.Namespace) -> int:
    if options.saved and options.train:
        raise UsageError("a saved model cannot train, so --saved cannot go with --train")
    if options.draw:
        _check_picture(options.draw, options.inputs)
    try:
        saved = options.saved and boxwright.load(options.saved)
    except (OSError, boxwright.ModelFileError) as error:
        raise UsageError(str(error).removeprefix("boxwright: ")) from None

    result = boxwright.verify(boxwright.compile(workload.model, strict=options.strict), workload.args, saved=saved)
    status = report(options, str(result), result.as_dict(), result.ok)
    if options.draw:
        try:
            result.draw(options.draw, workload.class_names)
        except (OSError, ValueError) as error:
            if not result.ok:  # The finding matters more.
                print(error, file=sys.stderr)
                return status
            raise UsageError(f"--draw: {str(error).removeprefix('boxwright: draw: ')}") from None
    return status


def _check_picture(path: Path, inputs: list[object]) -> None:
    """Before the minutes that verifying may take."""
    pictures = library("PIL.Image", "--draw")
    if path.suffix.lower() not in pictures.registered_extensions():
        raise UsageError(f"--draw: expected the name of a picture, such as both.png, got {path}")
    if not path.parent.is_dir():
        raise UsageError(f"--draw: there is no folder {path.parent}")
    if any(isinstance(each, Path) and each.resolve() == path.resolve() for each in inputs):
        raise UsageError(f"--draw would replace the photo {path}")
