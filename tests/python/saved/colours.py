"""A detector whose results can be read off a photo of one colour, and so have no near ties.

data/release-0.1/colours.bxw finds three things in any photo. Their labels are 1 to 3, their scores are the photo's mean
red, green and blue times the weight `gain`, and their masks are where each channel is above half. Their boxes are 100
pixels square. The results beside it were written by release 0.1, and none of these files may be written again.
"""

import json
import struct
from pathlib import Path

from PIL import Image

from saving import forge, records_in, run_program, split

RELEASED = Path(__file__).parent / "data" / "release-0.1"
MODEL = RELEASED / "colours.bxw"
CLASS_NAMES = ["background", "cup", "fire hydrant", "crème brûlée"]
FORMATS = ["jsonl", "coco", "coco-segm"]


def paint(folder, *names, red=200):
    """Each photo has a little more red than the one before."""
    for index, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (12, 8), (red + 2 * index, 150, 60)).save(folder / name, "PNG")
    return folder


def with_gain(gain, path):
    header, data = split(MODEL)
    start, end = header["gain"]["data_offsets"]
    return forge(path, header, data[:start] + struct.pack("<f", gain) + data[end:])


def with_class_names(names, path):
    header, data = split(MODEL)
    header["__metadata__"]["class_names"] = json.dumps(names)
    return forge(path, header, data)


def dataset(images, categories=CLASS_NAMES[1:]):
    """The images' ids count from 70, and the categories' from 11."""
    return {
        "info": {},
        "images": [{"id": number, "file_name": name} for number, name in enumerate(images, 70)],
        "annotations": [],
        "categories": [{"id": number, "name": name} for number, name in enumerate(categories, 11)],
    }


def photos_in(text):
    """The photo of each record, in any format."""
    if text.startswith("["):
        return [each["file_name"] for each in json.loads(text)][::3]
    return [record["file"] for record in records_in(text)]


def refusal(output, *arguments, **options):
    """The message of a run that must stop, and leave `output` and what is beside it as they were."""

    def files():
        return {path: path.read_bytes() for path in output.parent.iterdir() if path.is_file()}

    before = files()
    result = run_program(*arguments, "-o", output, **options)
    assert (result.returncode, files()) == (2, before), result.stderr
    return result.stderr
