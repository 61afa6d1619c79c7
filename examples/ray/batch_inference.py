"""Runs an exported torchvision detector over a folder of photos on a Ray cluster, and writes JSON Lines.

    pip install 'boxwright[ray]'
    python batch_inference.py model.bxw photos/ results.jsonl --actors 8 --threads 4

It joins the cluster in RAY_ADDRESS, or else starts one on this machine. The photos must be where every machine can
read them, such as s3://bucket/photos. The workers need no PyTorch, and get the model through Ray's object store.
The folder is searched as boxwright-run searches it, and the exit status means the same.
"""

from __future__ import annotations

import argparse
import io
import itertools
import json
import math
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any
from unittest import mock
from urllib.parse import quote, unquote

# Ray reads these as it is imported. The second keeps a Ray that starts here on the loopback address.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
if os.environ.get("RAY_ADDRESS", "") in ("", "local"):
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

import numpy as np
import ray
from PIL import Image, ImageOps
from PIL.JpegImagePlugin import JpegImageFile
from pyarrow import fs  # type: ignore[import-untyped, unused-ignore]

import boxwright

Row = dict[str, Any]

PHOTOS_PER_TASK = 16
# These are boxwright-run's, in src/photos/listing.cpp and src/photos/formats.cpp.
HIDDEN_FOLDER = re.compile(
    r"(?is)\..*|@eadir|[@#]recycle|@recently-snapshot|#snapshot|__macosx|recycler|\$recycle\.bin|lost\+found"
    r"|system volume information"
)
READ_NAME = re.compile(r"(?is)(?!\.).*\.(jpe?g|png)")
UNREAD_NAME = re.compile(
    r"(?is)(?!\.).*\.(webp|hei[cf]|hif|avif|arw|cr[23]|dng|nef|nrw|orf|pef|raf|rw2|srw|tiff?|bmp|dib|gif|jxl|jp[2x]|j2k"
    r"|p[bgpn]m|exr|psd|qoi|tga)"
)
READ_START = re.compile(rb"\xff\xd8\xff|\x89PNG\r\n\x1a\n")
UNREAD_START = re.compile(
    rb"(?s)RIFF.{4}WEBP|.{4}ftyp(hei|hev|mif1|msf1|avi[fs]|crx)|FUJIFILMCCD|IIRO\x08|II[U*+]\0|MM\0[*+]|BM.{13}\0\0\0"
    rb"|GIF8[79]a|\0\0\0\f(JXL |jP  )|P[56]\n|v/1\x01|8BPS\0|qoif\0"
)
OVERLAY_START = re.compile(rb"(?s)\x89PNG.{33}tEXtComment\0boxwright-run overlay")
OVERLAYS, OTHER_FILES = "overlays of an earlier run", "files that are not photos"


def start_ray(**settings: Any) -> None:
    """Joins the cluster in RAY_ADDRESS, or starts one with `settings` that reaches nothing outside this machine."""
    if os.environ.get("RAY_ADDRESS", "") not in ("", "local"):
        ray.init()
        return
    # Ray's API server asks the cloud providers' metadata addresses where it is, even with usage statistics and the
    # dashboard off, and no option stops that. Ray runs without it, as when it fails to start; and should the function
    # be renamed, this raises. A node that looks for TPUs and finds some asks too.
    with mock.patch("ray._private.services.start_api_server", return_value=(None, None)):
        ray.init("local", include_dashboard=False, resources={"TPU": 0}, **settings)


def _row(file: str, record: str = "", error: str = "", left_out: str = "") -> Row:
    """Ray's tables hold only UTF-8, which a file's name need not be. So names travel quoted."""
    return {"file": quote(os.fsencode(file)), "record": record, "error": error, "left_out": left_out}


def _unquoted(name: str) -> str:
    return unquote(name, errors="surrogateescape")


class Detector:
    """Ray makes one in each actor, and another whenever an actor has died."""

    def __init__(self, model_bytes: list[Any], threads: int, store: fs.FileSystem | None, here: str) -> None:
        """The model's reference comes in a list, so that Ray passes it on as it is. Paths start at `here`."""
        self._store, self._here = store, here
        with tempfile.NamedTemporaryFile(suffix=".bxw") as file:
            file.write(ray.get(model_bytes[0]))
            file.flush()
            self._model = boxwright.load(file.name, threads=threads)

    def __call__(self, photo: Row) -> Row:
        path = _unquoted(photo["path"])
        try:
            return self._run(path)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError, boxwright.Error) as error:
            return _row(path, error=str(error) or type(error).__name__)

    def _run(self, path: str) -> Row:
        name = PurePosixPath(path).name
        with self._store.open_input_file(path) if self._store else Path(self._here, path).open("rb") as file:
            start = file.read(128)
            if OVERLAY_START.match(start):
                return _row(path, left_out=OVERLAYS)
            if not (READ_NAME.fullmatch(name) or READ_START.match(start)):
                if UNREAD_NAME.fullmatch(name) or UNREAD_START.match(start):
                    raise ValueError("the file is neither a JPEG nor a PNG; convert it to one of those")
                return _row(path, left_out=OTHER_FILES)
            encoded = start + file.read()
        (found,) = self._model([pixels_of(encoded)])
        # JSON has no NaN, and a masked number becomes null.
        lists = {key: np.ma.masked_invalid(found[key]).tolist() for key in ("boxes", "scores", "labels")}
        return _row(path, json.dumps({"file": path, **lists}))


def pixels_of(encoded: bytes) -> np.ndarray[Any, Any]:
    with Image.open(io.BytesIO(encoded)) as image:
        if image.format in ("JPEG", "MPO") and _is_cut_short(image, encoded):
            raise ValueError("the JPEG is truncated")
        upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I;16"):  # Converting would clip it.
        upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
    return np.asarray(upright.convert("RGB"), np.float32).transpose(2, 0, 1) / np.float32(255)


def _is_cut_short(image: Image.Image, encoded: bytes) -> bool:
    """Pillow makes up the rest of a JPEG that was cut and then given an end marker, and does not say so."""
    JpegImageFile(file := io.BytesIO(encoded))  # It reads up to the first scan, past any thumbnail.
    first_scan = file.tell()
    end = encoded.find(b"\xff\xd9", first_scan)
    if end < 0:
        return True
    # A scan's header lists its channels, a range of their 64 coefficients, and how many bits of those are to come.
    finished: set[tuple[int, int]] = set()
    scans = encoded[encoded.rindex(b"\xff\xda", 0, first_scan) : end].split(b"\xff\xda")[1:]
    for scan in scans:
        header = scan[: int.from_bytes(scan[:2], "big")]
        first, last, bits = header[-3:] if image.info.get("progressive") and len(header) >= 8 else (0, 63, 0)
        if bits % 16 == 0:
            finished.update((channel, index) for channel in header[3:-3:2] for index in range(first, last + 1))
    if len(finished) < 64 * len(image.getbands()):
        return True
    # What comes after a whole scan makes no difference to the pixels, even with the restart marker that would be next.
    noise, restarts = bytes(range(1, 255)), len(re.findall(rb"\xff[\xd0-\xd7]", scans[-1]))
    more = noise + bytes([0xFF, 0xD0 + restarts % 8]) + noise
    with Image.open(io.BytesIO(encoded[:end].rstrip(b"\xff") + more + encoded[end:])) as padded:
        return padded.tobytes() != image.tobytes()


def _entries(folder: str, store: fs.FileSystem | None) -> list[tuple[str, str]]:
    """The path and the kind of each. Arrow would follow links to folders here, and pass over broken ones."""
    if store:
        listed = store.get_file_info(fs.FileSelector(folder))
        return [(each.path, "file" if each.is_file else "folder") for each in listed]

    def kind(path: str) -> str:
        if os.path.isdir(path):
            return "link" if os.path.islink(path) else "folder"
        return "file" if os.path.isfile(path) or not os.path.exists(path) else "special"

    return [(path, kind(path)) for path in (os.path.join(folder, name) for name in os.listdir(folder))]


def search(folder: str, store: fs.FileSystem | None) -> Iterator[str | Row]:
    """The path of each file that may be a photo, and a row for all else. Ray's own search drops names such as _DSC1."""
    try:
        entries = sorted(_entries(folder, store))
    except OSError as error:
        yield _row(folder, error=error.strerror or str(error))
        return
    for path, kind in entries:
        name = PurePosixPath(path).name
        if kind == "file":
            yield _row(path, left_out=OVERLAYS) if name.lower().endswith(".overlay.png") else path
        elif kind != "folder":
            yield _row(path, left_out="links to folders" if kind == "link" else OTHER_FILES)
        elif HIDDEN_FOLDER.fullmatch(name):
            yield _row(path, left_out="hidden and thumbnail folders")
        else:
            yield from search(path, store)


def detect(model: Path, photos: str, actors: int, threads: int, detector: type = Detector) -> Iterator[Row]:
    """A row for each file, and for each folder that is not searched, in any order.

    Ray runs a dead actor's unfinished work again and delivers each row once. That holds because a detector only
    returns its results: one that wrote them itself would write some twice.
    """
    store, root = fs.FileSystem.from_uri(photos) if "://" in photos else (None, photos)
    is_file = store.get_file_info(root).is_file if store else os.path.isfile(root)
    found = [root] if is_file else list(search(root, store))
    rows: Iterable[Row] = [each for each in found if isinstance(each, dict)]
    if files := [{"path": quote(os.fsencode(each))} for each in found if isinstance(each, str)]:
        if not ray.is_initialized():
            start_ray()
        tasks = max(4 * actors, math.ceil(len(files) / PHOTOS_PER_TASK))
        results = ray.data.from_items(files, override_num_blocks=tasks).map(
            detector,
            fn_constructor_args=([ray.put(model.read_bytes())], threads, store, os.getcwd()),
            compute=ray.data.ActorPoolStrategy(size=actors),
            num_cpus=threads,
        )
        rows = itertools.chain(rows, results.iter_rows())
    for row in rows:
        yield {**row, "file": _unquoted(row["file"])}


def write(rows: Iterable[Row], path: Path) -> int:
    """Gives the exit status."""
    done, failures, left_out = 0, 0, Counter[str]()
    with path.open("x") as output:
        for row in rows:
            if row["error"]:
                print(f"{row['file']}: {row['error']}", file=sys.stderr)
                failures += 1
            elif row["left_out"]:
                left_out[row["left_out"]] += 1
            else:
                print(row["record"], file=output, flush=True)
                done += 1
    for kind, count in sorted(left_out.items()):
        print(f"{kind} left out: {count}", file=sys.stderr)
    if not done and not failures:
        path.unlink()
        raise ValueError("found no JPEG or PNG files")
    return 1 if failures else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", help="a folder, or its URL")
    parser.add_argument("output", type=Path, help="a file that does not exist yet")
    parser.add_argument("--actors", type=int, default=1, help="the cluster needs a CPU for each of their threads")
    parser.add_argument("--threads", type=int, default=1, help="for each actor")
    options = parser.parse_args()
    try:
        boxwright.load(options.model, threads=1)  # A bad file fails here, once, and not in every actor.
        return write(detect(options.model, options.photos, options.actors, options.threads), options.output)
    except (OSError, ValueError, boxwright.Error, ray.exceptions.RayError) as error:
        print(error, file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
