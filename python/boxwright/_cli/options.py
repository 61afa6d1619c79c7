"""The options and exit statuses that subcommands share. Nothing here imports PyTorch, so `--help` is quick."""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boxwright._cli.usage_error import UsageError, library
from boxwright._errors import InputError
from boxwright._settings import checked_threads

if TYPE_CHECKING:
    from boxwright._cli.workload import Workload

PASSED, FAILED, MISUSED, INTERRUPTED = 0, 1, 2, 130


class _CheckpointOrType(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option: str | None = None) -> None:
        if value == "float16" and not Path(value).is_file():
            namespace.in_float16 = True
        else:
            namespace.weights = value


def declare_model(parser: argparse.ArgumentParser, saves: bool = False) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="a checkpoint of ultralytics or rfdetr, a Hugging Face model's name or folder, "
        "a torchvision detector's name, a detectron2 config, or module:function",
    )
    checkpoint = "a checkpoint, or for torchvision a name such as DEFAULT"
    if saves:
        add(
            "--weights",
            action=_CheckpointOrType,
            metavar="FILE|float16",
            help="a checkpoint, or float16 to store the weights in half the space; may be given once for each",
        )
        add("--checkpoint", dest="weights", metavar="FILE", help=checkpoint)
        parser.set_defaults(in_float16=False)
    else:
        add("--weights", "--checkpoint", metavar="FILE", help=checkpoint)
    add(
        "--set",
        action="append",
        default=[],
        dest="settings",
        metavar="KEY=VALUE",
        help="an argument of the detector, builder or function, or an entry of the config; may be repeated",
    )
    add("--norm-eps", type=_epsilon, metavar="EPS", help="the batch norms' epsilon, which no checkpoint holds")
    parser.set_defaults(needs_weights=True)


def declare_tool(parser: argparse.ArgumentParser, run: Callable[[Workload, argparse.Namespace], int]) -> None:
    """Gives a tool its model, its inputs and `--json`. `run` returns the exit status."""
    declare_model(parser)
    inputs = parser.add_argument_group(
        "inputs", "Each may be repeated. Without any: the function's own arguments, or else a random 480x640 image."
    )

    def add_input(flag: str, read: Callable[[str], object], metavar: str, meaning: str) -> None:
        inputs.add_argument(flag, action="append", default=[], dest="inputs", type=read, metavar=metavar, help=meaning)

    add_input("--image", Path, "FILE", "a photo")
    add_input("--size", _size, "HxW", "a random image of this height and width")
    add_input("--shape", _shapes, "AxB[,CxD]", "random tensors of these shapes, as the model's arguments")
    inputs.add_argument("--train", action="store_true", help="train mode; a detector gets made-up targets")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")

    def run_on_workload(options: argparse.Namespace) -> int:
        library("torch", parser.prog)
        from boxwright._cli.workload import workload_of

        workload = workload_of(options)
        try:
            return run(workload, options)
        except InputError as error:
            raise UsageError(str(error).removeprefix("boxwright: ")) from None

    parser.set_defaults(run=run_on_workload)


def report(options: argparse.Namespace, text: str, data: Any, passed: bool = True) -> int:
    """Prints a tool's result in the form asked for, and returns the exit status."""
    print(json.dumps(_finite(data), indent=2) if options.json else text)
    return PASSED if passed else FAILED


def _finite(data: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, (list, tuple)):
        return [_finite(value) for value in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data


def positive_number(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a positive number, got '{text}'")


def fraction(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number from 0 to 1, got '{text}'")


def thread_count(text: str) -> int | None:
    with contextlib.suppress(ValueError):
        return checked_threads(int(text), "--threads")
    raise argparse.ArgumentTypeError(f"expected an integer from 1 to 4096, got '{text}'")


def _epsilon(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number that is not negative, such as 0 or 1e-5, got '{text}'")


def _size(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[1-9]\d*x[1-9]\d*", text):
        raise argparse.ArgumentTypeError(f"expected a height and a width, such as 480x640, got '{text}'")
    return tuple(map(int, text.split("x")))


def _shapes(text: str) -> list[tuple[int, ...]]:
    if not re.fullmatch(r"\d+([x,]\d+)*", text):
        raise argparse.ArgumentTypeError(f"expected shapes such as 1x3x224x224 or 8x4,8, got '{text}'")
    return [tuple(map(int, shape.split("x"))) for shape in text.split(",")]
