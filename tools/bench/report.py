"""The benchmark's results as tables and as JSON."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import torch

from boxwright._tools.bench.markdown import table
from tools.bench.checks import in_words
from tools.bench.cold_start import ColdStart
from tools.bench.contenders import BASELINE, CONTENDERS, OURS
from tools.bench.deployment import Deployment
from tools.bench.measure import Footprint, Settings
from tools.bench.results import Machine, Result
from tools.bench.roi_align import Figures
from tools.bench.standings import RUNTIMES, Standing, standings_as_markdown
from tools.bench.targets import NO_BFLOAT16, Target, peer_targets, roi_align_targets, targets_of, training_targets
from tools.bench.training import Training


@dataclass(frozen=True)
class Report:
    machine: Machine
    settings: Settings
    results: list[Result]
    roi_align: list[Figures] = field(default_factory=list)
    training: list[Training] = field(default_factory=list)

    @property
    def cpu(self) -> str:
        machine, limit = self.machine, ", held to AVX2" if self.settings.avx2 else ""
        avx512, vnni = ("with" if has else "no" for has in (machine.has_avx512, machine.has_int8_instructions))
        return f"{machine.cpu} ({avx512} AVX-512, {vnni} VNNI){limit}; threads: {self.settings.threads}"

    def conditions(self) -> list[str]:
        return [
            f"{self.cpu}; float32 unless named; median of {self.settings.rounds} alternating rounds",
            ", ".join(f"{name} {version}" for name, version in self.machine.versions.items()),
        ]

    def escapes_limit(self, name: str) -> bool:
        return self.settings.avx2 and self.machine.has_avx512 and not CONTENDERS[name].avx2_variables

    def standings(self) -> list[Standing]:
        precisions = torch.float32, torch.bfloat16, torch.int8
        found = (self._standing(result, precision) for result in self.results for precision in precisions)
        return [standing for standing in found if OURS in standing.seconds and len(standing.seconds) > 1]

    def _standing(self, result: Result, precision: torch.dtype) -> Standing:
        case, kind = result.case, str(precision).removeprefix("torch.")
        names = {runtime: f"{runtime}-{kind}" for runtime in RUNTIMES}
        if precision == torch.float32:
            names = {runtime: runtime for runtime in RUNTIMES} | {OURS: result.ours}
        entered = {runtime: name for runtime, name in names.items() if name in result.entries}
        entries = {runtime: result.entries[name] for runtime, name in entered.items() if not self.escapes_limit(name)}
        float32 = result.entries.get(result.ours) if precision != torch.float32 else None
        return Standing(
            machine=self.cpu,
            has_int8_instructions=self.machine.has_int8_instructions and not self.settings.avx2,
            model=case.model,
            is_bare=case.is_bare,
            batch=case.batch,
            network_input=result.network_input,
            variant=case.variant,
            precision=kind,
            seconds={runtime: entry.seconds for runtime, entry in entries.items()},
            differing=[runtime for runtime, entry in entries.items() if entry.seconds and not entry.agrees],
            figures=entries[OURS].figures if OURS in entries else {},
            float32_seconds=float32.median if float32 and float32.seconds else None,
        )

    @property
    def uses_bfloat16_instructions(self) -> bool:
        return self.machine.has_bfloat16 and not self.settings.avx2

    def targets(self) -> list[Target]:
        raced = [target for result in self.results for target in targets_of(result, self.uses_bfloat16_instructions)]
        pooled = [target for figures in self.roi_align for target in roi_align_targets(figures)]
        trained = [target for training in self.training for target in training_targets(training)]
        return [*raced, *peer_targets(self.standings()), *pooled, *trained]

    def as_markdown(self) -> str:
        sections = self.conditions()
        for result in self.results:
            sections += [f"## {result.title}", self._race_table(result)]
            if result.footprints:
                sections += _footprint_sections(result)
            if result.cold_start:
                sections.append(_cold_start_section(result.cold_start))
            if result.deployment:
                sections.append(_deployment_section(result.deployment))
        sections += standings_as_markdown(self.standings())
        if self.roi_align:
            sections += ["## RoIAlign", _roi_align_table(self.roi_align)]
        for training in self.training:
            sections += [f"## Training {training.model}", _training_table(training)]
        if targets := self.targets():
            sections += ["## Targets", targets_table(targets)]
            if not self.uses_bfloat16_instructions:
                sections.append(f"The targets for bfloat16 cannot be tested here: {NO_BFLOAT16}.")
        return "\n\n".join(sections) + "\n"

    def as_json(self) -> dict[str, Any]:
        return {
            "machine": asdict(self.machine),
            "threads": self.settings.threads,
            "rounds": self.settings.rounds,
            "held_to_avx2": self.settings.avx2,
            "results": [self._result_as_json(result) for result in self.results],
            "standings": list(map(asdict, self.standings())),
            "roi_align": list(map(asdict, self.roi_align)),
            "training": list(map(asdict, self.training)),
            "targets": [asdict(target) | {"verdict": target.verdict} for target in self.targets()],
        }

    def _result_as_json(self, result: Result) -> dict[str, Any]:
        fields = asdict(result)
        for name, entry in result.entries.items():
            fields["entries"][name] |= {
                "median_seconds": entry.median if entry.seconds else None,
                "agrees": entry.agrees,
            }
        return fields | {
            "speed_up_over_eager": result.speed_up(result.ours, BASELINE),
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
            verdict = in_words(entry.agreement)
            rows.append([title, f"{entry.median:.3f}", spread, f"{ratio:.2f}x" if ratio else "", verdict])
        return table(["contender", "median s", "range s", "over eager", "results"], rows)


def merged_as_markdown(standings: Sequence[Standing]) -> str:
    sections = standings_as_markdown(standings)
    for machine in sorted({each.machine for each in standings}):
        targets = list(peer_targets([each for each in standings if each.machine == machine]))
        sections += [f"## Targets on {machine}", targets_table(targets)] if targets else [machine]
    return "\n\n".join(sections) + "\n"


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
    sections = [table(heading, rows)]

    ours, calls = result.footprints.get(OURS), result.first_call_in_eager_calls()
    if isinstance(ours, Footprint) and calls:
        stages = ours.compile_report
        sections.append(
            f"Boxwright's first call costs {calls:.1f} eager calls: capture {stages['capture']:.2f} s, "
            f"C++ compiler {stages['compile']:.2f} s, packing weights {stages['prepare']:.2f} s."
        )
    return sections


def _cold_start_section(cold: ColdStart | str) -> str:
    if isinstance(cold, str):
        return f"The five photos through torch.compile FAILED: {cold}"
    first, *others = cold.our_seconds
    return (
        f"In a new process, the five photos through torch.compile take {cold.over_eager:.2f}x eager's "
        f"{sum(cold.eager_seconds):.1f} s: importing Dynamo {cold.import_seconds:.1f} s, the first photo with "
        f"compiling {first:.1f} s, the others {sum(others):.1f} s. "
        f"The detections {'agree' if cold.agrees else 'FAILED the check'}."
    )


def _deployment_section(done: Deployment | str) -> str:
    if isinstance(done, str):
        return f"Loading the saved model FAILED: {done}"
    text = (
        f"In a new process without PyTorch, loading takes {done.load_seconds:.2f} s, the first call "
        f"{done.first_call_seconds:.2f} s and later ones {done.later_call_seconds:.2f} s. "
        f"Up to the first result, the peak is {done.peak_bytes / 1e6:.0f} MB."
    )
    if not done.resident_bytes:
        return text
    first, second = (peak / 1e6 for peak in done.soak_peaks)
    return f"{text} In the soak, it holds at most {first:.0f} MB in the first half and {second:.0f} MB in the second."


def _roi_align_table(measured: Sequence[Figures]) -> str:
    rows = []
    for figures in measured:
        if figures.extra_bytes is None:
            rows.append([figures.title, "", "", "", f"FAILED: {figures.failure}"])
            continue
        ratio = f"{figures.speed_up:.1f}x" if figures.speed_up else ""
        verdict = "agree" if figures.agrees else "FAILED the check"
        rows.append([figures.title, f"{figures.seconds:.3f}", ratio, f"{figures.extra_bytes / 2**20:.2f}", verdict])
    return table(["what", "s", "over torchvision", "extra MiB", "results"], rows)


def _training_table(training: Training) -> str:
    peaks = {way: f"{peak / 2**20:.0f}" for way, peak in training.peak_bytes.items()}
    rows = [[CONTENDERS[way].title, f"{seconds:.2f}", peaks.get(way, "")] for way, seconds in training.seconds.items()]
    return table(["contender", "median s", "peak MiB, alone"], rows)


def targets_table(targets: Sequence[Target]) -> str:
    rows = [
        [
            target.what,
            "" if target.measured is None else f"{target.measured:.4g}{target.unit}",
            f"at {'most' if target.is_ceiling else 'least'} {target.bound:g}{target.unit}",
            target.verdict,
        ]
        for target in targets
    ]
    return table(["what", "measured", "target", "verdict"], rows)
