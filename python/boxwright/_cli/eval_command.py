"""`boxwright eval`."""

from __future__ import annotations

import argparse
import dataclasses
import itertools
from pathlib import Path

from boxwright import _native
from boxwright._cli.options import fraction, report, thread_count
from boxwright._cli.usage_error import UsageError, as_usage_errors, library
from boxwright._evaluation.progress import Progress

HELP = "score saved models against COCO annotations, and time them"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Gives COCO's AP for boxes, masks and keypoints, and the time for a photo. Several models are shown side by "
        "side. The exit status is 1 if some photos failed."
    )
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a .bxw file")
    add("paths", type=Path, nargs="+", metavar="PATH", help="any further .bxw files, and then photos or their folders")
    add("--annotations", type=Path, required=True, metavar="FILE", help="in COCO's format")
    add("--score-threshold", type=fraction, metavar="T", help="the least score that counts (default: 0.001)")
    add("--iou-threshold", type=fraction, metavar="T", help="for a detector's NMS (default: the file's)")
    add("--threads", type=thread_count, metavar="N", help="by default, the CPUs that the process may use")
    add("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(run=_run)


@as_usage_errors()
def _run(options: argparse.Namespace) -> int:
    try:
        library("pycocotools", "eval")
    except UsageError as error:
        raise UsageError(f"{error}; install it with: pip install 'boxwright[eval]'") from None
    from boxwright._evaluation.evaluate import Settings, evaluate

    others = list(itertools.takewhile(lambda path: path.suffix.lower() == ".bxw" and not path.is_dir(), options.paths))
    photos = options.paths[len(others) :]
    if not photos:
        raise UsageError("expected photos or their folders after the models")
    for path in photos:
        path.stat()
    threads = options.threads or _native.available_threads()
    settings = Settings(threads, options.score_threshold, options.iou_threshold)
    result = evaluate([options.model, *others], photos, options.annotations, settings, Progress())
    # A name in a file or a folder may be no valid text.
    text = str(result).encode(errors="backslashreplace").decode()
    return report(options, text, dataclasses.asdict(result), not result.failures)
