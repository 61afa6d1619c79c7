"""What a lookup gives when it finds nothing, where None would be a value like any other."""

from __future__ import annotations

from typing import Any


class _Absent:
    def __repr__(self) -> str:
        return "nothing"


ABSENT: Any = _Absent()
