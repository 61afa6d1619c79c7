"""What the server's tests share. Every server is one that the test starts, on loopback and on ports that are free."""

import contextlib
import io
import json
import subprocess
from pathlib import Path

import numpy as np
from PIL import Image

from colours import MODEL as COLOURS
from tools.bench.server_process import PATIENCE, ServerProcess, binary_request

__all__ = ["COLOURS"]

HERE = Path(__file__).parent


@contextlib.contextmanager
def serving(*arguments, **options):
    """Whatever its clients do, a server prints no traceback."""
    with ServerProcess(*arguments, **options) as server:
        yield server
        assert "Traceback" not in server.log, server.log


def pixels(height=24, width=32, seed=0):
    return np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)


def encoded(image, kind="PNG", **options):
    Image.fromarray(image).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def planes(image):
    return image.transpose(2, 0, 1).astype(np.float32) / 255


def json_input(name, datatype, shape, data):
    return {"name": name, "datatype": datatype, "shape": shape, "data": data}


def infer(server, model, *inputs, **fields):
    return server.ask(f"/v2/models/{model}/infer", json.dumps({"inputs": inputs, **fields}))


def infer_binary(server, model, inputs, **fields):
    return server.ask(f"/v2/models/{model}/infer", *binary_request(inputs, **fields))


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def assert_refused(answer, status, cause):
    assert (answer.status, answer.headers["Content-Type"]) == (status, "application/json"), answer.body
    assert cause in answer.json()["error"]


def begin(server, path, body, headers=(), sent=None):
    """A connection on which a request has gone out, but for its body beyond `sent` bytes."""
    connection = server.connect()
    connection.request("POST", path, body[:sent], {"Content-Length": str(len(body)), **dict(headers)})
    return connection


def begin_endless(server):
    """A request that the model `count` would take many minutes over."""
    return begin(server, "/v2/models/count/infer", *binary_request({"rows": np.empty((2**31 - 1, 0), np.float32)}))


def wait_for(server, **gauges):
    server.wait_until(lambda: all(server.metric(f"boxwright_requests_{name}") == n for name, n in gauges.items()))


def run_script(python, name, *arguments):
    """gRPC's threads and fork handlers are kept out of the process that runs the other tests."""
    command = [python, HERE / name, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
