"""HTTP bodies, coming in and going out, within the limits on their size."""

from __future__ import annotations

import dataclasses
import zlib
from collections.abc import Sequence

import orjson
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from boxwright._server.limits import MIB
from boxwright._server.refusals import BUSY, CLIENT_LEFT, UNAVAILABLE, RefusalError, body_too_large, quoted
from boxwright._server.service import Exchange
from boxwright._server.tensors import Body

_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}  # They tell zlib which wrapper is meant.


@dataclasses.dataclass
class Reply:
    """A response in several buffers. It goes out as fast as the client reads it, and is never joined into one."""

    parts: Sequence[bytes | bytearray | memoryview]
    content_type: str = "application/json"
    headers: dict[str, str] = dataclasses.field(default_factory=dict)
    status: int = 200

    @property
    def size(self) -> int:
        return sum(map(len, self.parts))

    async def __call__(self, _scope: Scope, _receive: Receive, send: Send) -> None:
        headers = self.headers | {"Content-Type": self.content_type, "Content-Length": str(self.size)}
        encoded = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": self.status, "headers": encoded})
        pieces = [memoryview(part)[start : start + MIB] for part in self.parts for start in range(0, len(part), MIB)]
        for place, piece in enumerate(pieces, 1):
            await send({"type": "http.response.body", "body": bytes(piece), "more_body": place < len(pieces)})


def refusal_reply(cause: str, status: int) -> Reply:
    headers = {"Retry-After": "1"} if status in (BUSY, UNAVAILABLE) else {}
    return Reply([orjson.dumps({"error": cause}, option=orjson.OPT_APPEND_NEWLINE)], headers=headers, status=status)


async def read_body(request: Request, exchange: Exchange) -> bytearray:
    most = exchange.limits.body_bytes
    if int(request.headers.get("content-length", 0)) > most:
        raise body_too_large(most)
    body = bytearray()
    try:
        async for piece in request.stream():
            if len(body) + len(piece) > most:
                raise body_too_large(most)
            exchange.hold(len(body) + len(piece))
            body += piece
    except ClientDisconnect:
        raise RefusalError("the client left before the end of the body", CLIENT_LEFT) from None
    return body


def inflated(body: Body, content_encoding: str, most_bytes: int) -> Body:
    encoding = content_encoding.lower()
    if encoding in ("", "identity"):
        return body
    if encoding not in _WINDOW_BITS:
        raise RefusalError(f"Content-Encoding: expected gzip or deflate, got {quoted(content_encoding)}")
    stream = zlib.decompressobj(_WINDOW_BITS[encoding])
    try:
        plain = stream.decompress(body, most_bytes + 1)
    except zlib.error as error:
        raise RefusalError(f"the body is not valid {encoding}: {error}") from None
    if len(plain) > most_bytes:
        raise body_too_large(most_bytes)
    if not stream.eof or stream.unused_data:
        raise RefusalError(f"the body is not one whole {encoding} stream")
    return plain


def compressed(reply: Reply, accept_encoding: str) -> Reply:
    """Only for a client that names one encoding. Libraries offer a list unasked, and would mostly lose time by it."""
    if accept_encoding not in _WINDOW_BITS:
        return reply
    stream = zlib.compressobj(zlib.Z_BEST_SPEED, wbits=_WINDOW_BITS[accept_encoding])
    parts = [*map(stream.compress, reply.parts), stream.flush()]
    return dataclasses.replace(reply, parts=parts, headers=reply.headers | {"Content-Encoding": accept_encoding})
