"""boxwright-run gives the same bytes however many photos it runs at once."""

import pytest
from torchvision.transforms.functional import to_pil_image

from saving import run_program
from tools.workload import photo
from videos import film

WAYS = [
    ["--threads", "1"],
    ["--threads", "4"],
    ["--threads", "3", "--at-once", "1"],
    ["--threads", "2", "--at-once", "5"],
]


@pytest.mark.parametrize("flags", [["--videos"], ["--format", "coco"]])
def test_records_messages_and_overlays_are_the_same_and_in_order(flags, detector_file, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    # The slow ones are overtaken, and the far larger ones are run alone.
    for index, side in enumerate([40, 50, 12, 30, 400, 20, 9, 500, 10, 11, 12, 13, 14, 15]):
        to_pil_image(photo(size=(side, side + 8))).save(photos / f"{index:02}.png")
    for name in ("03 bad.png", "08 bad.png"):
        (photos / name).write_text("no photo")
    film(photos / "05.mp4", 12)

    def outcome(index, way):
        result = run_program(detector_file, photos, *flags, *way, "--overlays", drawn := tmp_path / str(index))
        return (
            result.returncode,
            result.stdout,
            result.stderr,
            {each.name: each.read_bytes() for each in drawn.glob("*.png")},
        )

    first, *others = (outcome(*each) for each in enumerate(WAYS))
    assert (first[0], len(first[3])) == (1, 14)
    assert others == [first] * len(others)
