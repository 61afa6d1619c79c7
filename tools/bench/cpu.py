"""The instructions that decide which targets apply."""

from __future__ import annotations

from pathlib import Path


def has_bfloat16() -> bool:
    return _has_any("avx512_bf16", "amx_bf16", "bf16")


def has_int8_instructions() -> bool:
    """VNNI, or Arm's dot product."""
    return _has_any("avx512_vnni", "avx_vnni", "asimddp")


def _has_any(*flags: str) -> bool:
    return not set(flags).isdisjoint(Path("/proc/cpuinfo").read_text().split())
