"""The protocol's tensors, which HTTP and gRPC share: their datatypes, and their elements as raw bytes or as numbers."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from boxwright._server.refusals import TOO_LARGE, RefusalError, quoted

Array = np.ndarray[Any, Any]
Body = bytes | bytearray

BYTES = "BYTES"
BF16 = "BF16"
# The datatypes that a saved model can have, by the names of its dtypes.
DATATYPES = {
    "bool": "BOOL",
    "uint8": "UINT8",
    "int8": "INT8",
    "int16": "INT16",
    "int32": "INT32",
    "int64": "INT64",
    "float16": "FP16",
    "bfloat16": BF16,
    "float32": "FP32",
    "float64": "FP64",
}
# NumPy has no bfloat16, so an array holds its bits.
_DTYPES = {datatype: np.dtype("int16" if datatype == BF16 else name) for name, datatype in DATATYPES.items()}

PIECE = 1 << 16  # Elements to convert at a time. Between two pieces, other threads can take the GIL.
_MOST_AXES = 32
_MOST_ELEMENTS = (1 << 31) - 1
_LENGTH_BYTES = 4
# To ignore one of these would be to answer another question than the one that was asked.
_UNSUPPORTED_PARAMETERS = {
    "classification": "ask for the output itself",
    "shared_memory_region": "send tensors in the request",
    "score_threshold": "start the server with --score-threshold",
    "iou_threshold": "start the server with --iou-threshold",
}


@dataclasses.dataclass(frozen=True)
class Header:
    """What a request says of an input. Nothing is allocated on its word: the elements have to come too."""

    name: str
    datatype: str
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        if self.datatype != BYTES and self.datatype not in _DTYPES:
            raise self.fault(f"expected a datatype among {', '.join([*_DTYPES, BYTES])}, got {quoted(self.datatype)}")
        if len(self.shape) > _MOST_AXES or not all(type(size) is int and size >= 0 for size in self.shape):
            raise self.fault(f"expected a shape of up to {_MOST_AXES} sizes from 0, got {quoted(list(self.shape))}")
        # An empty tensor costs the client nothing, whatever its other sizes are.
        if math.prod(size or 1 for size in self.shape) > _MOST_ELEMENTS:
            raise self.fault(f"the shape {list(self.shape)} is past the limit of {_MOST_ELEMENTS} elements", TOO_LARGE)
        if self.datatype == BYTES and self.count != 1:
            raise self.fault(f"expected one encoded photo, as BYTES of shape [1], got the shape {list(self.shape)}")

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def fault(self, cause: str, *status: int) -> RefusalError:
        return RefusalError(f"input {quoted(self.name)}: {cause}", *status)

    def check_count(self, count: int) -> None:
        if count != self.count:
            raise self.fault(f"the shape {list(self.shape)} needs {self.count} elements, got {count}")


@dataclasses.dataclass(frozen=True)
class Input:
    header: Header
    value: Array | bytes  # An encoded photo is bytes.


@dataclasses.dataclass(frozen=True)
class Output:
    name: str
    datatype: str
    array: Array

    def raw(self) -> memoryview:
        return np.ascontiguousarray(self.array).reshape(-1).view(np.uint8).data


def check_parameters(names: Collection[str]) -> None:
    """The protocol lets a server ignore any others."""
    for name, advice in _UNSUPPORTED_PARAMETERS.items():
        if name in names:
            raise RefusalError(f"the parameter '{name}' is not supported; {advice}")


def from_raw(header: Header, raw: memoryview) -> Input:
    if header.datatype == BYTES:
        if len(raw) != _LENGTH_BYTES + int.from_bytes(raw[:_LENGTH_BYTES], "little"):
            raise header.fault("expected the photo's length as 4 little-endian bytes, and then that many bytes")
        return Input(header, bytes(raw[_LENGTH_BYTES:]))
    dtype = _DTYPES[header.datatype]
    if len(raw) != (needed := header.count * dtype.itemsize):
        raise header.fault(f"{header.datatype} of shape {list(header.shape)} needs {needed} bytes, got {len(raw)}")
    # The kernels take a bool for 0 or 1.
    flat = np.frombuffer(raw, np.uint8) != 0 if dtype == np.bool_ else np.frombuffer(raw, dtype)
    return Input(header, np.require(flat.reshape(header.shape), requirements=["ALIGNED"]))


def from_numbers(header: Header, pieces: Iterable[Sequence[Any]]) -> Input:
    """The caller has counted the numbers. One that the datatype cannot hold is refused, not wrapped."""
    if header.datatype == BF16:
        raise header.fault("BF16 can only be sent as raw bytes")
    flat, start = np.empty(header.count, _DTYPES[header.datatype]), 0
    is_float = flat.dtype.kind == "f"
    for piece in pieces:
        try:
            wide = np.array(piece, np.float64 if is_float else np.int64)
            with np.errstate(over="raise"):
                flat[start : start + len(wide)] = narrow = wide.astype(flat.dtype)
            fits = is_float or np.array_equal(narrow, wide)
        except (OverflowError, FloatingPointError):
            fits = False
        if not fits:
            raise header.fault(f"an element is outside the range of {header.datatype}")
        start += len(wide)
    return Input(header, flat.reshape(header.shape))


def in_pieces(elements: Any) -> Iterable[Any]:
    return (elements[start : start + PIECE] for start in range(0, len(elements), PIECE))
