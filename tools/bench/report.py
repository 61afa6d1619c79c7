"""The benchmark's results as tables and as JSON."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from tools.bench.case import Case
from tools.bench.contenders import CONTENDERS
from tools.bench.measure import Entry, Footprint, Settings
from tools.paths import ROOT

OURS, BASELINE = "boxwright", "eager"


@dataclass(frozen=True)
class Machine:
    cpu: str
    logical_cores: int
    has_avx512: bool
    versions: dict[str, str]

    @staticmethod
    def describe(contenders: Iterable[str]) -> Machine:
        cpuinfo = Path("/proc/cpuinfo").read_text()
        names = re.findall(r"model name\s*: (.*)", cpuinfo) or [platform.machine()]
        distributions = sorted({"torch", "torchvision", *(CONTENDERS[name].distribution for name in contenders)})
        versions = {"python": platform.python_version()} | {name: _version(name) for name in distributions}
        return Machine(names[0], len(os.sched_getaffinity(0)), "avx512f" in cpuinfo, versions)


@dataclass(frozen=True)
class Result:
    """All that was measured of a case. A footprint is replaced by the reason if it could not be measured."""

    case: Case
    network_input: str
    entries: dict[str, Entry]
    footprints: dict[str, Footprint | str] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"{self.case.model}, {self.case.photo} at {self.network_input}"

    def speed_up(self, name: str, over: str | None) -> float | None:
        ours, theirs = self.entries.get(name), self.entries.get(over or "")
        return theirs.median / ours.median if ours and ours.seconds and theirs and theirs.seconds else None

    def first_call_in_eager_calls(self) -> float | None:
        ours, eager = self.footprints.get(OURS), self.footprints.get(BASELINE)
        if isinstance(ours, Footprint) and isinstance(eager, Footprint):
            return ours.first_call_seconds / eager.later_call_seconds
        return None


@dataclass(frozen=True)
class Report:
    machine: Machine
    settings: Settings
    results: list[Result]

    def conditions(self) -> list[str]:
        limit = ", held to AVX2" if self.settings.avx2 else ""
        return [
            f"{self.machine.cpu} ({'with' if self.machine.has_avx512 else 'no'} AVX-512){limit}; "
            f"threads: {self.settings.threads}; float32; median of {self.settings.rounds} alternating rounds",
            ", ".join(f"{name} {version}" for name, version in self.machine.versions.items()),
        ]

    def escapes_limit(self, name: str) -> bool:
        return self.settings.avx2 and self.machine.has_avx512 and not CONTENDERS[name].avx2_variables

    def fastest_peer(self, result: Result) -> str | None:
        """A peer whose detections differ still counts: leaving it out could only flatter Boxwright."""
        timed = [name for name, entry in result.entries.items() if entry.seconds]
        peers = [name for name in timed if name != OURS and not self.escapes_limit(name)]
        return min(peers, key=lambda name: result.entries[name].median, default=None)

    def as_markdown(self) -> str:
        sections = self.conditions()
        for result in self.results:
            sections += [f"## {result.title}", self._race_table(result)]
            peer = self.fastest_peer(result)
            if peer and (ratio := result.speed_up(OURS, peer)):
                sections.append(
                    f"Boxwright runs at {ratio:.2f}x the speed of {CONTENDERS[peer].title}, the fastest peer."
                )
            if result.footprints:
                sections += _footprint_sections(result)
        return "\n\n".join(sections) + "\n"

    def as_json(self) -> dict[str, Any]:
        return {
            "machine": asdict(self.machine),
            "threads": self.settings.threads,
            "rounds": self.settings.rounds,
            "held_to_avx2": self.settings.avx2,
            "results": [self._result_as_json(result) for result in self.results],
        }

    def _result_as_json(self, result: Result) -> dict[str, Any]:
        fields = asdict(result)
        for name, entry in result.entries.items():
            fields["entries"][name] |= {
                "median_seconds": entry.median if entry.seconds else None,
                "agrees": entry.agrees,
            }
        return fields | {
            "fastest_peer": self.fastest_peer(result),
            "speed_up_over_fastest_peer": result.speed_up(OURS, self.fastest_peer(result)),
            "speed_up_over_eager": result.speed_up(OURS, BASELINE),
            "first_call_in_eager_calls": result.first_call_in_eager_calls(),
        }

    def _race_table(self, result: Result) -> str:
        rows = []
        for name, entry in result.entries.items():
            title = CONTENDERS[name].title + (" (not held to AVX2)" if self.escapes_limit(name) else "")
            if not entry.seconds:
                rows.append([title, "", "", "", f"FAILED: {entry.failure}"])
                continue
            ratio = result.speed_up(name, BASELINE)
            spread = f"{min(entry.seconds):.3f} to {max(entry.seconds):.3f}"
            rows.append([title, f"{entry.median:.3f}", spread, f"{ratio:.2f}x" if ratio else "", _verdict(entry)])
        return _table(["contender", "median s", "range s", "over eager", "detections"], rows)


def _verdict(entry: Entry) -> str:
    agreement = entry.agreement
    assert agreement, "a contender is checked before it is timed"
    matched = f"{agreement.matched}/{max(agreement.expected, agreement.found)} matched"
    if entry.agrees:
        return f"agree, {matched}"
    return (
        f"FAILED the check: {matched}, {agreement.masks_off} masks off, boxes within {agreement.box_error:.2g} px, "
        f"scores within {agreement.score_error:.2g}{'' if agreement.in_order else ', out of order'}"
    )


def _footprint_sections(result: Result) -> list[str]:
    rows = []
    for name, footprint in result.footprints.items():
        if isinstance(footprint, str):
            rows.append([CONTENDERS[name].title, f"FAILED: {footprint}", "", "", ""])
            continue
        seconds = [f"{value:.2f}" for value in (footprint.first_call_seconds, footprint.later_call_seconds)]
        mebibytes = [f"{value / 2**20:.0f}" for value in (footprint.peak_bytes, footprint.running_peak_bytes)]
        rows.append([CONTENDERS[name].title, *seconds, *mebibytes])
    heading = ["alone, default malloc", "first call s", "later calls s", "peak MiB", "peak in later calls MiB"]
    sections = [_table(heading, rows)]

    ours, calls = result.footprints.get(OURS), result.first_call_in_eager_calls()
    if isinstance(ours, Footprint) and calls:
        stages = ours.compile_report
        sections.append(
            f"Boxwright's first call costs {calls:.1f} eager calls: capture {stages['capture']:.2f} s, "
            f"C++ compiler {stages['compile']:.2f} s, packing weights {stages['prepare']:.2f} s."
        )
    return sections


def _table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Markdown that is also aligned for a terminal. The last column can hold a long error, so it is not padded."""
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    widths[-1] = len(heading[-1])
    lines = [heading, ["-" * width for width in widths], *rows]
    padded = ([cell.replace("|", "/").ljust(width) for cell, width in zip(line, widths, strict=True)] for line in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)


def _version(distribution: str) -> str:
    if distribution == OURS:
        # ./dev runs the package from the checkout, where it has no installed metadata.
        return str(re.findall(r'^version = "(.*)"', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)[0])
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "not installed"
