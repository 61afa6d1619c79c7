"""What a run of the benchmark learns, of the machine and of each case."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from boxwright._version import __version__
from tools.bench import cpu
from tools.bench.cold_start import ColdStart
from tools.bench.contenders import BASELINE, CONTENDERS, LOADED, OURS
from tools.bench.deployment import Deployment
from tools.bench.detector_case import DetectorCase
from tools.bench.measure import Entry, Footprint


@dataclass(frozen=True)
class Machine:
    cpu: str
    logical_cores: int
    has_avx512: bool
    has_bfloat16: bool
    versions: dict[str, str]
    has_int8_instructions: bool = False

    @staticmethod
    def describe(contenders: Iterable[str]) -> Machine:
        cpuinfo = Path("/proc/cpuinfo").read_text()
        names = re.findall(r"model name\s*: (.*)", cpuinfo) or [platform.machine()]
        distributions = sorted({"torch", "torchvision", *(CONTENDERS[name].distribution for name in contenders)})
        versions = {"python": platform.python_version()} | {name: _version(name) for name in distributions}
        cores = len(os.sched_getaffinity(0))
        return Machine(names[0], cores, "avx512f" in cpuinfo, cpu.has_bfloat16(), versions, cpu.has_int8_instructions())


@dataclass
class Result:
    """All that was measured of a case. A measurement that failed is replaced by the reason."""

    case: DetectorCase
    network_input: str
    entries: dict[str, Entry]
    footprints: dict[str, Footprint | str] = field(default_factory=dict)
    cold_start: ColdStart | str | None = None
    deployment: Deployment | str | None = None

    @property
    def title(self) -> str:
        return f"{self.case.title} at {self.network_input}"

    @property
    def ours(self) -> str:
        """The contender that stands for Boxwright at float32."""
        return LOADED if LOADED in self.entries and OURS not in self.entries else OURS

    def speed_up(self, name: str, over: str | None) -> float | None:
        ours, theirs = self.entries.get(name), self.entries.get(over or "")
        return theirs.median / ours.median if ours and ours.seconds and theirs and theirs.seconds else None

    def first_call_in_eager_calls(self) -> float | None:
        ours, eager = self.footprints.get(OURS), self.footprints.get(BASELINE)
        if isinstance(ours, Footprint) and isinstance(eager, Footprint):
            return ours.first_call_seconds / eager.later_call_seconds
        return None


def _version(distribution: str) -> str:
    if distribution == OURS:
        return __version__  # The metadata that ./dev gives the checkout has none.
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "not installed"
