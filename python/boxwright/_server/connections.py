"""What uvicorn leaves to a proxy: ending the connections of clients that stall, and letting a refusal be heard."""

from __future__ import annotations

import asyncio
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from boxwright._server.limits import Limits

_RESTART_TIMER = "restart_timer"  # In the state that uvicorn hands from a connection to each of its requests.


def timed_protocol(limits: Limits) -> type[asyncio.Protocol]:
    """uvicorn waits for ever for a request's headers, and for a client to read its response."""

    class TimedProtocol(H11Protocol):
        def __init__(self, *, app_state: dict[str, Any], **others: Any) -> None:
            super().__init__(app_state=app_state | {_RESTART_TIMER: self.restart_timer}, **others)
            self._timer: asyncio.TimerHandle | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._timer = self.loop.call_later(limits.idle_seconds, transport.abort)

        def connection_lost(self, error: Exception | None) -> None:
            if self._timer:
                self._timer.cancel()
            self._timer = None
            # The state points back here, and the cycle would keep the connection's buffers until a collection.
            self.app_state.clear()
            super().connection_lost(error)

        def restart_timer(self, seconds: float) -> None:
            if self._timer:
                self._timer.cancel()
                self._timer = self.loop.call_later(seconds, self.transport.abort)

    return TimedProtocol


class ConnectionKeeper:
    """Restarts a connection's timer at each stage of a request, and reads what is left of a body that was refused.

    Most clients send a whole body before they read. If the connection closed under them, they would see only that.
    """

    def __init__(self, app: ASGIApp, limits: Limits) -> None:
        self._app, self._limits = app, limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        restart_timer = scope["state"].pop(_RESTART_TIMER)
        is_read = False

        async def tracked_receive() -> Message:
            nonlocal is_read
            message = await receive()
            is_read = is_read or not message.get("more_body")
            return message

        async def patient_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                restart_timer(self._limits.idle_seconds)
                headers = [*message["headers"], (b"x-content-type-options", b"nosniff")]
                message = {**message, "headers": headers}
            elif not is_read and not message.get("more_body"):
                await send({**message, "more_body": True})
                while not is_read:
                    await tracked_receive()
                message = {"type": "http.response.body"}
            await send(message)

        restart_timer(self._limits.whole_seconds)
        await self._app(scope, tracked_receive, patient_send)
        restart_timer(self._limits.idle_seconds)
