"""What a capture gives when the model's code cannot become a graph."""

from __future__ import annotations

import dataclasses

from boxwright._errors import Error, GuardMissError, InputError, InternalError, UnsupportedError
from boxwright._guards.guards import Guards

# Any other error, such as running out of memory, says nothing about the model, and is raised.
OBSTACLE_ERRORS = (UnsupportedError, InputError, InternalError, GuardMissError)


@dataclasses.dataclass(frozen=True)
class Obstacle:
    error: Error  # It has the cause and the place, and is what `strict=True` raises.
    guards: Guards | None = None  # On what the code had read until then.

    def __post_init__(self) -> None:
        self.error.__traceback__ = None  # It holds the call's tensors, and the frames that hold this.

    @property
    def may_be_bad_input(self) -> bool:
        """An exception in tracing may be the caller's mistake or the tracer's limit, and only eager can tell which."""
        return isinstance(self.error, InputError) or self.error.__cause__ is not None

    @property
    def may_follow_from_optimism(self) -> bool:
        """Whether the cause may be that two sizes which depend on data were wrongly presumed equal."""
        return isinstance(self.error, (GuardMissError, InputError))
