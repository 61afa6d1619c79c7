"""The plain route gives boxwright-run's records, and the metrics count what happened."""

import json
import urllib.parse

import numpy as np
import pytest
from PIL import Image

from saving import run_program
from served import COLOURS, assert_refused, encoded, pixels, serving


@pytest.mark.parametrize("name", ["a.png", 'é "b".jpg'])
def test_the_record_is_the_runners(server, detector, tmp_path, name):
    (exif := Image.Exif())[0x0112] = 6  # It was taken on its side.
    Image.fromarray(pixels(40, 56)).save(photo := tmp_path / name, exif=exif)
    path = f"/detect/detector?file={urllib.parse.quote(str(photo))}"
    whole = server.ask(path, photo.read_bytes())
    assert whole.body.decode() == run_program(detector, photo).stdout

    scores = whole.json()["scores"]
    middle = str((scores[0] + scores[-1]) / 2)
    fewer = server.ask(f"{path}&score_threshold={middle}", photo.read_bytes())
    assert 0 < len(fewer.json()["scores"]) < len(scores)
    assert fewer.body.decode() == run_program(detector, photo, "--score-threshold", middle).stdout


def test_a_lone_model_needs_no_name_and_takes_thresholds(server, detector):
    photo = encoded(pixels(40, 56))
    scores = server.ask("/detect/detector", photo).json()["scores"]
    middle = (scores[0] + scores[-1]) / 2
    with serving(detector, "--score-threshold", middle) as lone:
        assert lone.ask("/detect", photo).json()["scores"] == [score for score in scores if score > middle]


def test_a_body_may_come_in_chunks(server):
    photo = encoded(pixels())
    assert server.ask("/detect/colours", iter([photo[:9], photo[9:]])).body == server.ask("/detect/colours", photo).body


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/detect", "use /detect/NAME"),
        ("/detect/outer", "takes one image"),
        ("/detect/detector?threshold=0.5", "but not 'threshold'"),
        ("/detect/detector?score_threshold=nan", "a number from 0 to 1"),
        ("/detect/detector?score_threshold=0.1", "a lower --score-threshold"),
    ],
)
def test_a_wrong_query(server, path, cause):
    assert_refused(server.ask(path, encoded(pixels())), 400, cause)


def test_a_bad_photo(server):
    photo = encoded(pixels(), "JPEG")
    assert_refused(server.ask("/detect/colours", photo[:-300]), 400, "JPEG")
    assert_refused(server.ask("/detect/colours", b""), 400, "empty")
    form = {"Content-Type": "multipart/form-data; boundary=a"}
    assert_refused(server.ask("/detect/colours", photo, form), 400, "--data-binary")


def test_the_preview_of_a_large_photo_is_smaller(server):
    image = pixels(3, 1001).repeat(2, 0).repeat(2, 1)[:5, :2001]
    answer = server.ask("/preview", encoded(image))
    assert [answer.headers[name] for name in ("Photo-Height", "Photo-Width", "Preview-Step")] == ["5", "2001", "2"]
    np.testing.assert_array_equal(np.frombuffer(answer.body, np.uint8), image[::2, ::2].ravel())


def test_the_metrics_count_requests_by_labels_of_the_servers_own():
    with serving(COLOURS) as server:
        server.ask("/detect", encoded(pixels()))
        server.ask("/detect", b"no photo")
        for number in range(3):
            server.ask(f"/v2/models/made-up-{number}/infer", json.dumps({}))
            server.ask(f"/made-up-{number}")
        lines = server.ask("/metrics").body.decode().splitlines()
    assert [line for line in lines if line.startswith("boxwright_requests_total")] == [
        'boxwright_requests_total{model="colours",route="detect",status="200"} 1.0',
        'boxwright_requests_total{model="colours",route="detect",status="400"} 1.0',
        'boxwright_requests_total{model="",route="infer",status="404"} 3.0',
    ]
    assert 'boxwright_request_seconds_count{model="colours",route="detect"} 1.0' in lines
    assert not any("made-up" in line for line in lines)
