"""Keeps out the pages of other sites, which run in the user's browser and so can reach a server on loopback."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from boxwright._server.bodies import refusal_reply
from boxwright._server.refusals import FORBIDDEN, quoted


class OwnSiteOnly:
    """`names` are those by which the server may be called, beside `localhost` and addresses. None allows any."""

    def __init__(self, app: ASGIApp, names: Collection[str] | None) -> None:
        self._app = app
        self._names = None if names is None else {"localhost", *(_name_in(name) for name in names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        host = headers.get("host", "localhost")  # No browser leaves it out.
        app = self._app
        if not self._is_ours(_name_in(host)):
            app = refusal_reply(f"the server is not known as {quoted(host)}; add it with --allow-host", FORBIDDEN)
        elif _is_from_another_site(headers, host) and not _is_link_to_the_page(scope, headers):
            app = refusal_reply("the pages of other sites may not use this server", FORBIDDEN)
        await app(scope, receive, send)

    def _is_ours(self, name: str) -> bool:
        """Another site can point its own name at this machine, and is then its own origin. It cannot own an address."""
        if self._names is None or name in self._names:
            return True
        try:
            ipaddress.ip_address(name.strip("[]"))
        except ValueError:
            return False
        return True


def _name_in(host: str) -> str:
    return re.sub(r":\d*$", "", host).lower().removesuffix(".")


def _is_from_another_site(headers: Headers, host: str) -> bool:
    """Browsers set these two headers themselves, though the first only over HTTPS and on loopback."""
    if headers.get("sec-fetch-site") is not None:
        return headers["sec-fetch-site"] not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2].lower() != host.lower()


def _is_link_to_the_page(scope: Scope, headers: Headers) -> bool:
    return (scope["method"], scope["path"], headers.get("sec-fetch-dest")) == ("GET", "/", "document")
