"""Runs an exported torchvision detector over a folder of photos on a Ray cluster, and writes JSON Lines.

    pip install 'boxwright[ray]'
    python batch_inference.py model.bxw photos/ results.jsonl --actors 8 --threads 4

It joins the cluster in RAY_ADDRESS, or else starts one on this machine. The photos must be where every machine can
read them, such as s3://bucket/photos. The workers need no PyTorch, and get the model through Ray's object store.
"""

from __future__ import annotations

import argparse
import io
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import ray
from PIL import Image, ImageOps

import boxwright

Row = dict[str, Any]


class Detector:
    """Ray makes one in each actor, and another whenever an actor has died."""

    def __init__(self, model_bytes: list[Any], threads: int) -> None:
        """The model's reference comes in a list, so that Ray passes it on as it is."""
        with tempfile.NamedTemporaryFile(suffix=".bxw") as file:
            file.write(ray.get(model_bytes[0]))
            file.flush()
            self._model = boxwright.load(file.name, threads=threads)

    def __call__(self, photo: Row) -> Row:
        try:
            (found,) = self._model([_pixels_of(photo["bytes"])])
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError, boxwright.Error) as error:
            return {"file": photo["path"], "record": "", "error": str(error) or type(error).__name__}
        record = {"file": photo["path"], **{key: found[key].tolist() for key in ("boxes", "scores", "labels")}}
        return {"file": photo["path"], "record": json.dumps(record), "error": ""}


def _pixels_of(encoded: bytes) -> np.ndarray[Any, Any]:
    with Image.open(io.BytesIO(encoded)) as image:
        upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I;16"):  # Converting would clip it.
        upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
    return np.asarray(upright.convert("RGB"), np.float32).transpose(2, 0, 1) / np.float32(255)


def detect(model: Path, photos: str, actors: int, threads: int, detector: type = Detector) -> Iterator[Row]:
    """A row for each photo, in any order.

    Ray runs a dead actor's unfinished work again and delivers each row once. That holds because a detector only
    returns its results: one that wrote them itself would write some twice.
    """
    boxwright.load(model, threads=1)  # A bad file fails here, once, and not in every actor.
    dataset = ray.data.read_binary_files(photos, include_paths=True, file_extensions=["jpg", "jpeg", "png"])
    results = dataset.map(
        detector,
        fn_constructor_args=([ray.put(model.read_bytes())], threads),
        compute=ray.data.ActorPoolStrategy(size=actors),
        num_cpus=threads,
    )
    yield from results.iter_rows()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", help="a folder, or its URL")
    parser.add_argument("output", type=Path, help="a file that does not exist yet")
    parser.add_argument("--actors", type=int, default=1, help="leave the cluster a CPU for reading the photos")
    parser.add_argument("--threads", type=int, default=1, help="for each actor")
    options = parser.parse_args()

    failures = 0
    with options.output.open("x") as output:
        for row in detect(options.model, options.photos, options.actors, options.threads):
            if row["error"]:
                print(f"{row['file']}: {row['error']}", file=sys.stderr)
                failures += 1
            else:
                print(row["record"], file=output, flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
