"""Counts a request's fields before protobuf parses it, which makes a hundred bytes of an empty field's two."""

from __future__ import annotations

from collections.abc import Iterator

from open_inference.grpc import protocol

from boxwright._server.limits import MOST_GRPC_FIELDS
from boxwright._server.refusals import TOO_LARGE, RefusalError

_TENSORS = (protocol.ModelInferRequest.INPUTS_FIELD_NUMBER, protocol.ModelInferRequest.OUTPUTS_FIELD_NUMBER)
_SHAPE = protocol.ModelInferRequest.InferInputTensor.SHAPE_FIELD_NUMBER
_VARINT, _DELIMITED = 0, 2
_FIXED_LENGTHS = {1: 8, 5: 4}  # By wire type.
_LONGEST_VARINT = 10


def check_field_count(message: bytes) -> None:
    for count, _ in enumerate(_counted_things(memoryview(message)), 1):
        if count > MOST_GRPC_FIELDS:
            raise RefusalError(f"the request has more than the limit of {MOST_GRPC_FIELDS} fields", TOO_LARGE)


def _counted_things(request: memoryview) -> Iterator[object]:
    """The request's fields, those of its inputs and outputs, and the bytes of their shapes."""
    for number, payload in _fields_in(request):
        yield number
        for inner_number, inner in _fields_in(payload) if number in _TENSORS else ():
            yield inner_number
            yield from inner if inner_number == _SHAPE else ()


def _fields_in(rest: memoryview) -> Iterator[tuple[int, memoryview]]:
    """What it makes of a malformed message does not matter, since the parser stops there."""
    while rest:
        tag, rest = _varint_at(rest)
        number, wire_type = divmod(tag, 8)
        length = _FIXED_LENGTHS.get(wire_type, 0)
        if wire_type == _VARINT:
            _, rest = _varint_at(rest)
        elif wire_type == _DELIMITED:
            length, rest = _varint_at(rest)
        yield number, rest[:length]
        rest = rest[length:]


def _varint_at(start: memoryview) -> tuple[int, memoryview]:
    value = 0
    for place, byte in enumerate(start[:_LONGEST_VARINT]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, start[place + 1 :]
    return value, start[:0]
