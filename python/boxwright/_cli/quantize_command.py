"""`boxwright quantize`."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path

from boxwright._cli.options import fraction, report, thread_count
from boxwright._cli.usage_error import UsageError, as_usage_errors
from boxwright._errors import InputError
from boxwright._evaluation.progress import Progress
from boxwright._quantize.examples import Example
from boxwright._quantize.quantize import quantize_examples
from boxwright._saved.loaded import LoadedModel
from boxwright._saved.photos import Feeder, list_photos, read_photo

HELP = "make an int8 model that keeps the detections of a saved one"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Calibrates a saved model on half of the photos. Layers then go back to float, the most harmful first, until "
        "its detections in the other half are close enough to the float model's. It needs no labels."
    )
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a .bxw file")
    add("photos", type=Path, nargs="+", metavar="PHOTOS", help="photos like those that it will see, or their folders")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="the .bxw file to write")
    meaning = "the AP that may be lost, from 0 to 1; 1 skips the search (default: %(default)s)"
    add("--max-loss", type=fraction, default=0.01, metavar="LOSS", help=meaning)
    add("--threads", type=thread_count, metavar="N", help="by default, the CPUs that the process may use")
    add("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(run=_run)


@as_usage_errors()
def _run(options: argparse.Namespace) -> int:
    progress = Progress()
    for path in options.photos:
        path.stat()
    listing = list_photos(options.photos)
    for message in (*listing.unreadable_folders, *listing.left_out):
        progress.say(message)
    if options.output.exists() and any(photo.exists() and photo.samefile(options.output) for photo in listing.photos):
        raise UsageError(f"--output would replace the photo {options.output}")

    def examples_for(model: LoadedModel) -> Iterator[Example]:
        try:
            feeder = Feeder(model._model)
        except InputError as error:
            raise InputError(f"{error._cause}; give it its own arguments with boxwright.quantize") from None
        if model.score_threshold is None:
            progress.say(
                "The model gets each photo as boxwright-run would give it. If your own code resizes or normalises "
                "photos first, call boxwright.quantize with its results instead."
            )
        for photo in listing.photos:
            try:
                yield Example(str(photo), feeder(read_photo(photo)))
            except (InputError, OSError) as error:
                progress.say(
                    f"{photo} is left out: {error._cause if isinstance(error, InputError) else error.strerror}"
                )

    settings = options.output, options.max_loss, options.threads
    result = quantize_examples(options.model, examples_for, len(listing.photos), *settings, progress)
    return report(options, str(result), result.as_dict())
