"""The Open Inference Protocol over HTTP gives what `boxwright.load` gives, and names the fault in a bad request."""

import base64
import codecs
import gzip
import json
import zlib

import numpy as np
import pytest
import torch

import boxwright
from saving import CLASS_NAMES, forge, split
from served import assert_refused, assert_same, encoded, infer, infer_binary, json_input, pixels, planes, serving
from tools.bench.server_process import JSON_LENGTH, binary_request, raw_tensor

MIXED = {
    "x": np.array([[0.1, 2, 3, 1e-30], [np.inf, 1, 1, 1], [np.nan, 0, 0, -np.inf]], np.float32),
    "flags": np.array([True, False, True]),
    "step": np.array(-3),
    "small": np.array([[-128, 127], [1, 2], [3, 4]], np.int8),
    "half": np.array([0.1, 1000], np.float16),
}


def as_json(name, array, nested=False):
    text = json.dumps((array if nested else array.ravel()).tolist())
    return raw_tensor(name, array)[0] | {"data": json.loads(text, parse_constant=str)}


def test_health_and_metadata(server):
    assert server.ask("/v2/health/live").json() == {"live": True}
    assert server.ask("/v2/health/ready").json() == {"ready": True}
    assert server.ask("/v2").json()["version"] == boxwright.__version__
    assert server.ask("/v2/models/detector/versions/1/ready").json() == {"name": "detector", "ready": True}
    assert {"colours", "detector", "mixed"} <= set(server.ask("/v2/models").json()["models"])

    metadata = server.ask("/v2/models/detector").json()
    assert metadata == server.ask("/v2/models/detector/versions/1").json()
    assert metadata["inputs"] == [{"name": "image", "datatype": "FP32", "shape": [3, -1, -1]}]
    assert {"name": "boxes", "datatype": "FP32", "shape": [-1, 4]} in metadata["outputs"]
    assert json.loads(metadata["properties"]["class_names"]) == CLASS_NAMES


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/v2/models/absent", 404, "no model 'absent'"),
        ("/v2/models/absent/ready", 404, "no model 'absent'"),
        ("/v2/models/detector/versions/2", 404, "no version '2'"),
        ("/v2/models/..%2F..%2Fdetector.bxw", 404, "no route"),
        ("/v2/repository/models/detector/load", 404, "no route"),
        ("/page/../models.py", 404, "no route"),
        ("/v2/models/detector/infer", 405, "takes only POST"),
    ],
)
def test_a_wrong_path(server, path, status, cause):
    assert_refused(server.ask(path), status, cause)


@pytest.mark.parametrize("form", ["floats", "bytes", "file", "base64"])
def test_a_detector_takes_a_tensor_or_a_file(server, detector, form):
    image = pixels(40, 56)
    (expected,) = boxwright.load(detector)([planes(image)])
    assert len(expected["boxes"]) > 0
    if form == "base64":
        text = base64.encodebytes(encoded(image)).decode()  # In lines, as the command base64 writes it.
        answer = infer(server, "detector", json_input("image", "BYTES", [1], [text]))
    else:
        values = {"floats": planes(image), "bytes": image.transpose(2, 0, 1), "file": encoded(image)}
        answer = infer_binary(server, "detector", {"image": values[form]})
    assert_same(answer.tensors(), expected)


@pytest.mark.parametrize("form", ["binary", "flat", "nested"])
def test_any_model_of_tensors(server, models, form):
    if form == "binary":
        answer = infer_binary(server, "mixed", dict(reversed(MIXED.items())))
    else:
        answer = infer(server, "mixed", *(as_json(*each, form == "nested") for each in MIXED.items()))
        json.loads(answer.body, parse_constant=pytest.fail)
    assert_same(answer.tensors(), boxwright.load(models["mixed"])(**MIXED))


def test_empty_tensors_and_a_scalar_of_shape_one(server, models):
    empty = {name: array[:0] if array.ndim else array for name, array in MIXED.items()}
    answer = infer_binary(server, "mixed", empty | {"step": np.array([-3])})
    assert_same(answer.tensors(), boxwright.load(models["mixed"])(**empty))


def test_bfloat16_comes_as_its_bits(server):
    tensor = {"name": "brain", "datatype": "BF16", "shape": [2], "parameters": {"binary_data_size": 4}}
    text = json.dumps({"inputs": [tensor]}).encode()
    answer = server.ask("/v2/models/widened/infer", text + b"\x80\x3f\x20\xc0", {JSON_LENGTH: str(len(text))})
    assert answer.tensors()["output"].tolist() == [1, -2.5]
    assert_refused(infer_binary(server, "widened", {"brain": np.ones(2, np.int16)}), 400, "expected BF16")


def test_a_size_with_a_default_may_be_left_out(tmp_path):
    """As detectron2's height and width may."""
    example = {"image": np.ones((3, 4, 5), np.float32), "width": np.array(7)}
    tensors = {name: torch.from_numpy(array) for name, array in example.items()}
    boxwright.export(lambda given: given["image"].sum() * given["width"], (tensors,), path := tmp_path / "sides.bxw")
    header, data = split(path)
    call = json.loads(header["__metadata__"]["call"])
    call["arguments"][0]["form"]["items"][1]["default"] = ["image", -1]
    header["__metadata__"] |= {"call": json.dumps(call), "inputs": json.dumps([[name, "tensor"] for name in example])}
    with serving(forge(path, header, data)) as server:
        assert infer_binary(server, "sides", example).tensors()["output"] == 60 * 7
        assert infer_binary(server, "sides", {"image": example["image"]}).tensors()["output"] == 60 * 5


def test_requested_outputs_and_the_id(server, models):
    outputs = [{"name": "half", "parameters": {"binary_data": False}}, {"name": "not"}]
    body, headers = binary_request(MIXED, id='"é\n', outputs=outputs)
    answer = server.ask("/v2/models/mixed/versions/1/infer", body, headers)
    expected = boxwright.load(models["mixed"])(**MIXED)
    assert_same(answer.tensors(), {name: expected[name] for name in ("half", "not")})
    assert ["data" in output for output in answer.json()["outputs"]] == [True, False]
    assert [answer.json()[key] for key in ("id", "model_name", "model_version")] == ['"é\n', "mixed", "1"]


def test_a_tensor_of_several_pieces(server):
    x = np.random.default_rng(0).normal(size=300).astype(np.float32)
    assert_same(infer(server, "outer", as_json("x", x)).tensors(), {"output": np.outer(x, x)})
    rows = np.arange(70_000, dtype=np.float32).reshape(1, -1) % 3
    assert infer(server, "count", as_json("rows", rows)).tensors()["output"][0] == rows.sum() + 1


def test_json_as_an_editor_saves_it(server):
    text = json.dumps({"inputs": [json_input("x", "FP32", [1], [3])], "id": None, "outputs": None}, indent=2)
    answer = server.ask("/v2/models/outer/infer", codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    assert answer.tensors()["output"].tolist() == [[9]]
    assert_refused(server.ask("/v2/models/outer/infer", text.encode("utf-16")), 400, "UTF-8")


@pytest.mark.parametrize(("encoding", "library"), [("gzip", gzip), ("deflate", zlib)])
def test_compression(server, encoding, library):
    path = "/v2/models/outer/infer"
    body, headers = binary_request({"x": np.arange(9, dtype=np.float32)})
    plain = server.ask(path, body, headers | {"Accept-Encoding": "gzip, deflate"})
    headers |= {"Content-Encoding": encoding, "Accept-Encoding": encoding}
    answer = server.ask(path, library.compress(body), headers)
    assert (answer.headers["Content-Encoding"], library.decompress(answer.body)) == (encoding, plain.body)
    assert_refused(server.ask(path, library.compress(body)[:-3], headers), 400, f"one whole {encoding}")
    assert_refused(server.ask(path, body, headers), 400, f"not valid {encoding}")
    assert_refused(server.ask(path, body, {"Content-Encoding": "br"}), 400, "expected gzip or deflate")


X = json_input("x", "FP32", [2], [1, 2])


@pytest.mark.parametrize(
    ("inputs", "fields", "cause"),
    [
        ([], {}, "lacks the inputs ['x']"),
        ([X, X], {}, "the input 'x' twice"),
        ([X | {"name": "y"}], {}, "no input 'y'; its inputs are ['x']"),
        ([X | {"name": 3}], {}, "'name': expected a string, got 3"),
        ([3], {}, "'inputs': expected a list of objects"),
        ([X | {"datatype": "FLOAT"}], {}, "expected a datatype among"),
        ([X | {"datatype": "FP64"}], {}, "expected FP32 of shape [-1], got FP64 of shape [2]"),
        ([X | {"shape": [1, 2]}], {}, "got FP32 of shape [1, 2]"),
        ([X | {"shape": [-1]}], {}, "sizes from 0"),
        ([X | {"shape": [2.0]}], {}, "sizes from 0"),
        ([X | {"shape": [1] * 100}], {}, "up to 32 sizes"),
        ([X | {"shape": None}], {}, "'shape': expected a list, got nothing"),
        ([X | {"shape": [10**9]}], {}, "needs 1000000000 elements, got 2"),
        ([X | {"data": None}], {}, "either 'data' or"),
        ([X | {"data": [1, "2"]}], {}, "expected elements of FP32 in 'data', got '2'"),
        ([X | {"data": [1, None]}], {}, "got None"),
        ([X | {"data": [1, [2]]}], {}, "got [2]"),
        ([X | {"data": [1, 1e39]}], {}, "outside the range of FP32"),
        ([X | {"datatype": "UINT8", "data": [1, 256]}], {}, "outside the range of UINT8"),
        ([X | {"datatype": "INT64", "data": [1, 2**63]}], {}, "outside the range of INT64"),
        ([X | {"datatype": "INT64", "data": [1, 1.5]}], {}, "got 1.5"),
        ([X | {"datatype": "BOOL", "data": [1, 2]}], {}, "outside the range of BOOL"),
        ([X | {"shape": [2, 2], "data": [[1], [2, 3, 4]]}], {}, "do not nest as the shape"),
        ([X | {"data": None, "parameters": {"binary_data_size": 8}}], {}, "0 bytes are left"),
        ([X | {"parameters": {"shared_memory_region": "a"}}], {}, "'shared_memory_region' is not supported"),
        ([X | {"datatype": "BYTES", "shape": [1], "data": ["AAAA"]}], {}, "takes one image"),
        ([X], {"outputs": [{"name": "boxes"}]}, "no output 'boxes'"),
        ([X], {"outputs": [{"name": "output"}] * 2}, "the output 'output' twice"),
        ([X], {"parameters": {"score_threshold": 0.5}}, "start the server with --score-threshold"),
        ([X], {"id": 7}, "'id': expected a string"),
    ],
)
def test_a_bad_request_names_its_cause(server, inputs, fields, cause):
    assert_refused(infer(server, "outer", *inputs, **fields), 400, cause)


def test_an_image_without_pixels_names_its_cause(server):
    empty = json_input("image", "UINT8", [3, 0, 5], [])
    assert_refused(infer(server, "detector", empty), 400, "the image has no pixels")


def test_a_bad_body_names_its_cause(server):
    path = "/v2/models/outer/infer"
    body, headers = binary_request({"x": np.ones(2, np.float32)})
    assert_refused(server.ask(path, b""), 400, "expected a JSON object")
    assert_refused(server.ask(path, encoded(pixels())), 400, "a bare photo goes to /detect")
    assert_refused(server.ask(path, b'{"a":' + b"[" * 5000), 400, "not valid JSON")
    assert_refused(server.ask(path, body + b"!", headers), 400, "1 bytes at the end")
    assert_refused(server.ask(path, body.replace(b"[2]", b"[3]"), headers), 400, "needs 12 bytes, got 8")
    for length in ("-1", "many", "9" * 5000, str(len(body) + 1)):
        assert_refused(server.ask(path, body, {JSON_LENGTH: length}), 400, JSON_LENGTH)


def test_a_name_is_never_opened(server, tmp_path):
    (tmp_path / "a.png").write_bytes(encoded(pixels()))
    for name in (str(tmp_path / "a.png"), f"http://{server.http_address}/"):
        assert_refused(infer(server, "detector", json_input("image", "BYTES", [1], [name])), 400, "opens no path")
        assert infer_binary(server, "detector", {"image": name.encode()}).status == 400
        assert server.ask("/detect/detector", name.encode()).status == 400


def test_the_models_own_refusal_is_passed_on_without_its_source(server):
    answer = infer_binary(server, "detector", {"image": np.zeros((3, 0, 4), np.float32)})
    assert answer.status == 400
    assert ".py" not in answer.json()["error"]
