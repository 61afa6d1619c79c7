"""Reads the protocol's request from an HTTP body: JSON, and after it any binary tensors."""

from __future__ import annotations

import base64
import codecs
import dataclasses
import itertools
from typing import Any, TypeVar

import orjson

from boxwright._server.limits import Limits
from boxwright._server.models import ServedModel
from boxwright._server.refusals import TOO_LARGE, RefusalError, quoted
from boxwright._server.tensors import BYTES, Body, Header, Input, check_parameters, from_numbers, from_raw, in_pieces

T = TypeVar("T")

JSON_LENGTH = "Inference-Header-Content-Length"


_KINDS = {dict: "an object", list: "a list", str: "a string", int: "a whole number", bool: "true or false"}
_VALUES_FOR_A_CONTAINER = 8
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")  # JSON has no such numbers, so they are strings, as in protobuf's JSON.


@dataclasses.dataclass(frozen=True)
class JsonRequest:
    id: str | None
    inputs: list[Input]
    outputs: dict[str, bool]  # Those that were asked for, and whether as binary.
    is_binary_by_default: bool


def read_request(body: Body, json_length: str | None, model: ServedModel, limits: Limits) -> JsonRequest:
    length = len(body) if json_length is None else _checked_length(json_length, len(body))
    message = _parsed(body[:length], limits)
    inputs, outputs = _objects(message, "inputs"), _objects(message, "outputs")
    model.check_names(*([_field(each, "name", str) for each in tensors] for tensors in (inputs, outputs)))
    is_binary = _field(_parameters(message), "binary_data_output", bool, False)
    wanted = {each["name"]: _field(_parameters(each), "binary_data", bool, is_binary) for each in outputs}

    rest, tensors = memoryview(body)[length:], []
    for each in inputs:
        header = Header(each["name"], _field(each, "datatype", str), tuple(_field(each, "shape", list)))
        parameters = _parameters(each)
        if ("binary_data_size" in parameters) == (each.get("data") is not None):
            raise header.fault("expected either 'data' or the parameter 'binary_data_size'")
        if "binary_data_size" not in parameters:
            tensors.append(_from_json(header, each["data"]))
            continue
        if not 0 <= (size := _field(parameters, "binary_data_size", int)) <= len(rest):
            raise header.fault(f"binary_data_size is {size}, but {len(rest)} bytes are left after the JSON")
        tensors.append(from_raw(header, rest[:size]))
        rest = rest[size:]
    if rest:
        raise RefusalError(f"{len(rest)} bytes at the end of the body belong to no input")
    return JsonRequest(_field(message, "id", str, "") or None, tensors, wanted, is_binary)


def _checked_length(text: str, body_length: int) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 20 and 0 < int(text) <= body_length):
        raise RefusalError(f"{JSON_LENGTH}: expected a number from 1 to the body's {body_length}, got {quoted(text)}")
    return int(text)


def _parsed(text: Body, limits: Limits) -> dict[str, Any]:
    text = text.removeprefix(codecs.BOM_UTF8)
    if not text.lstrip().startswith(b"{"):
        raise RefusalError("expected a JSON object in UTF-8; a bare photo goes to /detect")
    if text.count(b",") + _VALUES_FOR_A_CONTAINER * (text.count(b"[") + text.count(b"{")) > limits.json_values:
        limit = f"the limit of {limits.json_values} (one for each 8 bytes of --max-body)"
        raise RefusalError(f"the JSON has more values than {limit}; send tensors as binary data", TOO_LARGE)
    try:
        message: dict[str, Any] = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise RefusalError(f"the body is not valid JSON: {error}") from None
    return message


def _field(holder: dict[str, Any], key: str, kind: type[T], default: T | None = None) -> T:
    """Clients write null for what they leave out."""
    value = default if holder.get(key) is None else holder[key]
    if type(value) is not kind:
        raise RefusalError(f"'{key}': expected {_KINDS[kind]}, got {'nothing' if value is None else quoted(value)}")
    return value


def _objects(holder: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items: list[Any] = _field(holder, key, list, [])
    if not all(type(item) is dict for item in items):
        raise RefusalError(f"'{key}': expected a list of objects, got {quoted(items)}")
    return items


def _parameters(holder: dict[str, Any]) -> dict[str, Any]:
    parameters: dict[str, Any] = _field(holder, "parameters", dict, {})
    check_parameters(parameters)
    return parameters


def _from_json(header: Header, data: Any) -> Input:
    elements = _flattened(header, data)
    header.check_count(len(elements))
    if header.datatype == BYTES:
        return Input(header, _from_base64(header, elements[0]))
    return from_numbers(header, (_checked_numbers(header, piece) for piece in in_pieces(elements)))


def _flattened(header: Header, data: Any) -> list[Any]:
    """The protocol allows a flat list, or lists that nest as the shape does."""
    if type(data) is not list:
        return [data]
    if not data or type(data[0]) is not list:
        return data
    level = [data]
    for size in header.shape:
        if not all(type(row) is list and len(row) == size for row in level):
            raise header.fault(f"the lists in 'data' do not nest as the shape {list(header.shape)} does")
        level = list(itertools.chain.from_iterable(level))
    return level


def _checked_numbers(header: Header, piece: list[Any]) -> list[Any]:
    is_float = header.datatype.startswith(("FP", "BF"))
    types = {int, float} if is_float else {int, bool} if header.datatype == "BOOL" else {int}
    if set(map(type, piece)) <= types:
        return piece
    for element in piece:
        if type(element) not in types and not (is_float and element in _NOT_FINITE):
            raise header.fault(f"expected elements of {header.datatype} in 'data', got {quoted(element)}")
    return [float(element) for element in piece]


def _from_base64(header: Header, text: Any) -> bytes:
    try:
        return base64.b64decode(str.replace(text, "\n", "").replace("\r", ""), validate=True)
    except (TypeError, ValueError):
        advice = "the server opens no path and fetches no URL"
        raise header.fault(f"expected a photo's contents in base64, got {quoted(text)}; {advice}") from None
