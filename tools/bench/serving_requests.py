"""The requests of `serving_soak.py`, good and bad, each with the check of its answer."""

from __future__ import annotations

import gzip
import io
import json
import random
import re
import socket
import struct
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from open_inference.grpc import protocol, service
from PIL import Image

import boxwright
from boxwright._saved.photos import Feeder, Recorder, read_photo
from tools.bench.server_process import PATIENCE, Array, ServerProcess, binary_request, dtype_of, exchange, raw_tensor

RIGHT, REFUSED, BUSY, CUT_OFF = "right", "refused with its cause", "refused as the queue was full", "cut off"
MOST_BODY_MIB = 1
MOST_PIXELS = 100_000

_PHOTOS = 24
_CHANNEL_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
_BUSY_CAUSE = "--max-queue"


def _encoded(pixels: Array, kind: str) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()


class Sample:
    """A photo, and what the model gives for it in this process."""

    def __init__(self, model: boxwright.LoadedModel, seed: int) -> None:
        generator = np.random.default_rng(seed)
        blocks = generator.integers(256, size=(*generator.integers(3, 9, size=2), 3), dtype=np.uint8)
        self.file = _encoded(blocks.repeat(8, 0).repeat(8, 1), ("JPEG", "PNG")[seed % 2])
        native = model._model
        inputs = Feeder(native)(read_photo(self.file))
        outputs = native.run(inputs, 1, False)
        self.inputs = {port.name: array for port, array in zip(native.inputs, inputs, strict=True)}
        self.image_name = next(port.name for port in native.inputs if port.shape)
        self.outputs = {port.name: array for port, array in zip(native.outputs, outputs, strict=True)}
        self.record = Recorder(native)("photo", outputs) + b"\n"

    def is_matched_by(self, tensors: Mapping[str, Array]) -> bool:
        return tensors.keys() == self.outputs.keys() and all(
            np.array_equal(tensors[name], array, equal_nan=True) for name, array in self.outputs.items()
        )


class Workload:
    """What all the clients share."""

    def __init__(self, model: Path, server: ServerProcess) -> None:
        loaded = boxwright.load(model, threads=1)
        self.server = server
        self.name = model.stem
        self.samples = [Sample(loaded, seed) for seed in range(_PHOTOS)]
        self.channel = grpc.insecure_channel(server.grpc_address, _CHANNEL_OPTIONS)
        self.stub = service.GRPCInferenceServiceStub(self.channel)
        self.many_pixels = _encoded(np.zeros((400, MOST_PIXELS // 400 + 1), np.uint8), "PNG")
        self.large_body = bytes((MOST_BODY_MIB << 20) + 1)
        self.small_until_inflated = gzip.compress(self.large_body)


class Client:
    """Each kind of request gives one of the outcomes above, or else says what was wrong."""

    def __init__(self, workload: Workload, seed: int) -> None:
        self._workload = workload
        self._random = random.Random(seed)
        self._connection = workload.server.connect()
        self._infer_path = f"/v2/models/{workload.name}/infer"

    def close(self) -> None:
        self._connection.close()

    def send_one(self) -> str:
        sample, chance = self._random.choice(self._workload.samples), self._random.random()
        try:
            return self._bad(sample) if chance < 0.1 else self._cut_off(sample) if chance < 0.13 else self._good(sample)
        except OSError as error:
            self._connection.close()
            return f"no answer: {error!r}"

    def _good(self, sample: Sample) -> str:
        inputs = self._random.choice([sample.inputs, {sample.image_name: sample.file}])
        route = self._random.choice(["detect", "infer", "grpc"])
        if route == "grpc":
            return self._over_grpc(inputs, sample)
        if route == "detect":
            return self._over_http("/detect", sample.file, {}, 200, lambda answer: answer.body == sample.record)
        body, headers = binary_request(inputs)
        return self._over_http(self._infer_path, body, headers, 200, lambda got: sample.is_matched_by(got.tensors()))

    def _bad(self, sample: Sample) -> str:
        workload, infer = self._workload, self._infer_path
        huge = {"inputs": [{"name": sample.image_name, "datatype": "FP32", "shape": [3, 0, 1 << 40], "data": []}]}
        cases: list[tuple[str, bytes, dict[str, str], int, str]] = [
            ("/detect", sample.file[: len(sample.file) // 2], {}, 400, "."),
            ("/detect", self._random.randbytes(200), {}, 400, "."),
            ("/detect", workload.many_pixels, {}, 413, "pixels"),
            ("/detect", workload.large_body, {}, 413, "--max-body"),
            ("/detect", workload.small_until_inflated, {"Content-Encoding": "gzip"}, 413, "--max-body"),
            (f"/detect/absent-{self._random.random()}", sample.file, {}, 404, "no model"),
            (infer, b'{"inputs": [', {}, 400, "not valid JSON"),
            (infer, json.dumps(huge).encode(), {}, 413, "elements"),
            (infer, *binary_request({sample.image_name: np.zeros((2, 2), np.int16)}), 400, "INT16"),
        ]
        if (choice := self._random.randrange(len(cases) + 2)) >= len(cases):
            return self._over_grpc({sample.image_name: sample.file[:40]}, None)
        path, body, headers, status, cause = cases[choice]
        return self._over_http(path, body, headers, status, lambda got: bool(re.search(cause, got.json()["error"])))

    def _cut_off(self, sample: Sample) -> str:
        """Within the headers, within the body, or while it waits for its answer."""
        head = f"POST /detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(sample.file)}\r\n\r\n".encode()
        length = self._random.choice([len(head) // 2, len(head) + len(sample.file) // 2, None])
        with self._workload.server.connect().sock as sock:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", self._random.randrange(2), 0))
            sock.sendall((head + sample.file)[:length])
        return CUT_OFF

    def _over_http(
        self, path: str, body: bytes, headers: dict[str, str], status: int, is_right: Callable[[Any], bool]
    ) -> str:
        answer = exchange(self._connection, path, body, headers)
        if answer.status == 429 and _BUSY_CAUSE in answer.json()["error"]:
            return BUSY
        if answer.status == status and is_right(answer):
            return RIGHT if status == 200 else REFUSED
        return f"{path}: expected {status}, got {answer.status}: {answer.body[:200]!r}"

    def _over_grpc(self, inputs: Mapping[str, Array | bytes], expected: Sample | None) -> str:
        headers, raws = zip(*(raw_tensor(name, value) for name, value in inputs.items()), strict=True)
        request = protocol.ModelInferRequest(model_name=self._workload.name, inputs=headers, raw_input_contents=raws)
        try:
            response = self._workload.stub.ModelInfer(request, timeout=PATIENCE)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED and _BUSY_CAUSE in error.details():
                return BUSY
            is_right = expected is None and error.code() == grpc.StatusCode.INVALID_ARGUMENT and error.details()
            return REFUSED if is_right else f"gRPC: {error.code()}: {error.details()}"
        tensors = {
            output.name: np.frombuffer(raw, dtype_of(output.datatype)).reshape(tuple(output.shape))
            for output, raw in zip(response.outputs, response.raw_output_contents, strict=True)
        }
        return RIGHT if expected and expected.is_matched_by(tensors) else "gRPC: a wrong result"
