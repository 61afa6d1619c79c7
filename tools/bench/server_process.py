"""`boxwright serve` in a process of its own, and the least that a client of it needs. The tests use this too."""

from __future__ import annotations

import http.client
import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

PATIENCE = 300  # Seconds after which something has surely hung.
JSON_LENGTH = "Inference-Header-Content-Length"

Array = np.ndarray[Any, Any]


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body[: int(self.headers.get(JSON_LENGTH, len(self.body)))])

    def tensors(self) -> dict[str, Array]:
        rest, tensors = self.body[int(self.headers.get(JSON_LENGTH, 0)) :], {}
        for output in self.json()["outputs"]:
            dtype = dtype_of(output["datatype"])
            size = output.get("parameters", {}).get("binary_data_size")
            flat = np.array(output["data"], dtype) if size is None else np.frombuffer(rest[:size], dtype)
            tensors[output["name"]], rest = flat.reshape(output["shape"]), rest[size or 0 :]
        return tensors


def dtype_of(datatype: str) -> np.dtype[Any]:
    return np.dtype(datatype.lower().replace("fp", "float"))


def raw_tensor(name: str, value: Array | bytes) -> tuple[dict[str, Any], bytes]:
    """The protocol's header and bytes for an array, or for an encoded photo."""
    if isinstance(value, bytes):
        return {"name": name, "datatype": "BYTES", "shape": [1]}, len(value).to_bytes(4, "little") + value
    datatype = value.dtype.name.replace("float", "fp").upper()
    return {"name": name, "datatype": datatype, "shape": list(value.shape)}, value.tobytes()


def binary_request(inputs: Mapping[str, Array | bytes], **fields: object) -> tuple[bytes, dict[str, str]]:
    """A body and its headers. Unless `fields` say otherwise, it asks for every output as binary."""
    tensors = [raw_tensor(name, value) for name, value in inputs.items()]
    headers = [header | {"parameters": {"binary_data_size": len(raw)}} for header, raw in tensors]
    text = json.dumps({"inputs": headers, "parameters": {"binary_data_output": True}, **fields}).encode()
    return b"".join([text, *(raw for _, raw in tensors)]), {JSON_LENGTH: str(len(text))}


def exchange(
    connection: http.client.HTTPConnection, path: str, body: Any = None, headers: Mapping[str, str] | None = None
) -> Answer:
    """A POST if there is a body, and otherwise a GET."""
    connection.request("GET" if body is None else "POST", path, body, dict(headers or {}))
    return answer_on(connection)


def answer_on(connection: http.client.HTTPConnection) -> Answer:
    response = connection.getresponse()
    return Answer(response.status, response.headers, response.read())


class ServerProcess:
    """It is listening, on ports that were free, once this is made. Leaving the `with` block ends it."""

    def __init__(self, *arguments: object, python: Sequence[str] = ("-m", "boxwright")) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        with self._log.open("wb") as log:
            command = [sys.executable, *python, "serve", "--port", "0", *map(str, arguments)]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        addresses = re.compile(r"HTTP: http://(\S+)\n  gRPC: (\S+)\n")
        self.wait_until(lambda: addresses.search(self.log))
        self.http_address, self.grpc_address = addresses.findall(self.log)[0]

    def __enter__(self) -> ServerProcess:
        return self

    def __exit__(self, *_error: object) -> None:
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()

    @property
    def log(self) -> str:
        return self._log.read_text()

    def connect(self) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection(self.http_address, timeout=PATIENCE)
        connection.connect()
        connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def ask(self, path: str, body: Any = None, headers: Mapping[str, str] | None = None) -> Answer:
        connection = self.connect()
        try:
            return exchange(connection, path, body, headers)
        finally:
            connection.close()

    def metric(self, series: str) -> float:
        """Of the series whose line begins with this, added up."""
        lines = self.ask("/metrics").body.decode().splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(series))

    def wait_until(self, holds: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not holds():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.process.kill()
                raise RuntimeError(f"the server has ended or hung, with status {self.process.wait()}:\n{self.log}")
            time.sleep(0.03)
