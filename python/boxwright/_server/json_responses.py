"""Writes the protocol's response as an HTTP body: JSON, and after it any binary tensors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import orjson

from boxwright._server.bodies import Reply
from boxwright._server.dispatch import Job
from boxwright._server.json_requests import JSON_LENGTH, JsonRequest
from boxwright._server.limits import Limits
from boxwright._server.models import VERSION
from boxwright._server.refusals import response_too_large
from boxwright._server.tensors import Array, Output, in_pieces


def reply_to(request: JsonRequest, model_name: str, outputs: Sequence[Output], limits: Limits, job: Job) -> Reply:
    raws = {each.name: each.raw() for each in outputs if request.outputs.get(each.name, request.is_binary_by_default)}
    opening = {"model_name": model_name, "model_version": VERSION} | ({"id": request.id} if request.id else {})
    room = limits.response_bytes - sum(map(len, raws.values()))
    text = bytearray()
    for piece in _json_pieces(opening, outputs, raws):
        job.check_wanted()
        text += piece
        if len(text) > room:
            raise response_too_large(limits.response_bytes, "ask for fewer outputs, or for binary data")
    if not raws:
        return Reply([text])
    return Reply([text, *raws.values()], "application/octet-stream", {JSON_LENGTH: str(len(text))})


def _json_pieces(opening: dict[str, Any], outputs: Sequence[Output], raws: dict[str, memoryview]) -> Iterator[bytes]:
    """One call of the library would hold the GIL for as long as a large tensor takes, and heed no limit."""
    yield orjson.dumps(opening)[:-1] + b',"outputs":['
    for place, output in enumerate(outputs):
        yield b"," * (place > 0)
        header = {"name": output.name, "datatype": output.datatype, "shape": output.array.shape}
        if output.name in raws:
            yield orjson.dumps(header | {"parameters": {"binary_data_size": len(raws[output.name])}})
            continue
        yield orjson.dumps(header)[:-1] + b',"data":['
        for index, elements in enumerate(in_pieces(np.ravel(output.array))):
            yield b"," * (index > 0) + _json_list(elements)[1:-1]
        yield b"]}"
    yield b"]}"


def _json_list(elements: Array) -> bytes:
    if elements.dtype.kind != "f" or np.isfinite(elements).all():
        return orjson.dumps(elements, option=orjson.OPT_SERIALIZE_NUMPY)
    names = {math.inf: "Infinity", -math.inf: "-Infinity"}
    return orjson.dumps([each if math.isfinite(each) else names.get(each, "NaN") for each in elements.tolist()])
