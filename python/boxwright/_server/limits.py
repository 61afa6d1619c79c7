"""What a request may cost. The command reads its defaults from here, so this needs none of the server's libraries."""

from __future__ import annotations

import dataclasses

MIB = 1 << 20

MOST_CONNECTIONS = 4096
MOST_GRPC_FIELDS = 20_000
MOST_GRPC_UPLOADS = 32  # gRPC shows a message only once it is whole, so these are counted in place of their bytes.
MOST_JOBS_BY_DEFAULT = 16  # Each has an arena of its own.


@dataclasses.dataclass(frozen=True)
class Limits:
    body_bytes: int = 64 * MIB
    response_bytes: int = 512 * MIB
    call_bytes: int = 6144 * MIB  # Room for 100 float32 masks of a 12-megapixel photo.
    pixels: int = 64_000_000
    queue: int = 64
    seconds: float = 30.0

    @property
    def held_bytes(self) -> int:
        """Of all the bodies and responses that are in memory at one time."""
        return max(16 * self.body_bytes, 2 * self.response_bytes)

    @property
    def json_values(self) -> int:
        """A value of two bytes takes dozens once it is parsed, and the parser holds the GIL."""
        return self.body_bytes // 8

    @property
    def idle_seconds(self) -> float:
        """For a request's headers to arrive, and for a response to be read."""
        return max(self.seconds, 5.0)

    @property
    def whole_seconds(self) -> float:
        """The longest life of a request: to get its turn, to be computed, and to be read."""
        return 2 * self.seconds + self.idle_seconds
