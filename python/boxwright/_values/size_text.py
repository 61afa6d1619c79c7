"""Text that was made from a size.

Models put sizes into messages that they seldom show, and asking for the value would tie the program to it. So the text
has a placeholder instead, and code that looks into such text is an obstacle.
"""

from __future__ import annotations

import re

_OPENING = "<symbolic "
_KNOWN_VALUE = re.compile(rf"{_OPENING}(?!size>)([^>]*)>")


def placeholder_for(value: object) -> str:
    """`value` is the one in this call, or None if only running the model would tell."""
    return f"{_OPENING}{'size' if value is None else value}>"


def has_placeholder(text: object) -> bool:
    return type(text) is str and _OPENING in text


def without_values(text: str) -> str:
    """For a message that other calls will give."""
    return re.sub(rf"{_OPENING}[^>]*>", "?", text)


def as_in_this_call(text: str) -> str:
    return _KNOWN_VALUE.sub(r"\1", text)
