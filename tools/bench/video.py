"""`boxwright-run` on a 720p H.264 file, beside the model alone on the same frames, decoded beforehand."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import boxwright
from boxwright import _native
from boxwright._saved.photos import Feeder, Recorder
from tools import workload
from tools.bench.targets import Target
from tools.dev.build import RUNNER, host_build

_HEIGHT, _WIDTH = 720, 1280
_LONGER = 10
_WARM_UP_FRAMES = 10
_LEAST_SHARE = 0.8
_MOST_GROWTH = 1.05


@dataclasses.dataclass(frozen=True)
class _Run:
    rate: float
    peak_bytes: int  # Resident in the runner and FFmpeg together.
    records: list[bytes]


@dataclasses.dataclass(frozen=True)
class VideoFigures:
    """Rates are frames per second, in each round."""

    decoded: list[float]
    video: list[float]
    one_at_once: float
    peak_bytes: tuple[int, int]  # For the video, and for it ten times over.
    agrees: bool

    @property
    def targets(self) -> list[Target]:
        share = statistics.median(self.video) / statistics.median(self.decoded)
        growth = self.peak_bytes[1] / self.peak_bytes[0]
        return [
            Target(
                "A video's frames per second, over those on decoded frames", share, _LEAST_SHARE, agrees=self.agrees
            ),
            Target("Memory for ten times the length", growth, _MOST_GROWTH, is_ceiling=True),
        ]

    def __str__(self) -> str:
        decoded, video = (", ".join(f"{rate:.1f}" for rate in rates) for rates in (self.decoded, self.video))
        short, long = (size / 1e6 for size in self.peak_bytes)
        lines = [
            f"Frames per second: decoded {decoded}; from the video {video}; with --at-once 1 {self.one_at_once:.1f}",
            f"Memory with FFmpeg's: {short:.0f} MB, and {long:.0f} MB for ten times the length",
            *(f"{each.what}: {each.measured:.2f}x, against {each.bound}x: {each.verdict}" for each in self.targets),
        ]
        return "\n".join(lines)


def measure_video(model: Path, runner: Path, frames: int, threads: int, rounds: int) -> VideoFigures:
    """The two take turns. On decoded frames the model has its inputs ready, and its better way to share the threads."""
    loaded = boxwright.load(model, threads=threads)._model
    with tempfile.TemporaryDirectory() as folder:
        short, long = _film(Path(folder), frames)
        pixels = np.frombuffer(_ffmpeg("-i", short, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"), np.uint8)
        inputs = list(map(Feeder(loaded), pixels.reshape(frames, _HEIGHT, _WIDTH, 3)))
        command: list[str | Path] = [runner, model, "--threads", str(threads)]
        decoded, runs = [], []
        for _ in range(rounds):
            decoded.append(max(_rate_on(inputs, loaded, threads, at_once) for at_once in {1, threads}))
            runs.append(_run([*command, short]))
        one_at_once, longer = _run([*command, short, "--at-once", "1"]), _run([*command, long])

    record = Recorder(loaded)
    agrees = len(longer.records) == _LONGER * frames and all(
        json.loads(record(str(short), loaded.run(inputs[at], threads, False))).items()
        <= json.loads(runs[0].records[at]).items()
        for at in range(0, frames, 10)
    )
    peaks = max(run.peak_bytes for run in runs), longer.peak_bytes
    return VideoFigures(decoded, [run.rate for run in runs], one_at_once.rate, peaks, agrees)


def _ffmpeg(*arguments: str | Path) -> bytes:
    return subprocess.check_output(["ffmpeg", "-nostdin", "-loglevel", "error", *arguments])


def _film(folder: Path, frames: int) -> tuple[Path, Path]:
    """A pan over a photo, with a camera's noise, at the 4 Mbit/s that is usual for 720p."""
    short, long = folder / "short.mp4", folder / "long.mp4"
    window = f"crop={_WIDTH}:{_HEIGHT}:'mod(3*n,320)':'mod(n,180)'"
    pan = f"scale=1600:900,format=yuv420p,loop=-1:1,{window},noise=alls=6:allf=t"
    codec = ["-c:v", "libx264", "-preset", "veryfast", "-b:v", "4M", "-frames:v", str(frames)]
    _ffmpeg("-framerate", "30", "-i", workload.photo_file("coffee.png"), "-vf", pan, *codec, short)
    _ffmpeg("-stream_loop", str(_LONGER - 1), "-i", short, "-c", "copy", long)
    return short, long


def _rate_on(inputs: list[list[Any]], model: _native.LoadedModel, threads: int, at_once: int) -> float:
    def run(frame: list[Any]) -> None:
        model.run(frame, threads // at_once, False)

    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(run, inputs[:_WARM_UP_FRAMES]))
        start = time.perf_counter()
        list(pool.map(run, inputs[_WARM_UP_FRAMES:]))
        return (len(inputs) - _WARM_UP_FRAMES) / (time.perf_counter() - start)


def _run(command: list[str | Path]) -> _Run:
    """The rate is that at which records arrive, which leaves out loading the model."""
    records, arrivals, peak = [], [], 0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        for line in process.stdout or ():
            records.append(line)
            arrivals.append(time.perf_counter())
            if len(records) % 10 == 0:
                peak = max(peak, _resident_bytes(process.pid))
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    return _Run((len(records) - _WARM_UP_FRAMES) / (arrivals[-1] - arrivals[_WARM_UP_FRAMES - 1]), peak, records)


def _resident_bytes(process: int) -> int:
    """With its children's. One that has just ended has none."""
    total = 0
    with contextlib.suppress(OSError):
        total += 1024 * sum(map(int, re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{process}/status").read_text())))
        for listing in Path(f"/proc/{process}/task").glob("*/children"):
            total += sum(_resident_bytes(int(child)) for child in listing.read_text().split())
    return total


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="./dev python -m tools.bench.video", description=__doc__)
    parser.add_argument("model", type=Path, help="a saved model that takes photos")
    parser.add_argument("--frames", type=int, default=150, help="in the shorter video (default: %(default)s)")
    parser.add_argument("--threads", type=int, default=_native.available_threads(), help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    options = parser.parse_args(arguments)
    if options.frames < 2 * _WARM_UP_FRAMES:
        parser.error(f"--frames: expected at least {2 * _WARM_UP_FRAMES}")
    build = host_build()
    build.make(RUNNER)
    figures = measure_video(options.model, build.program(RUNNER), options.frames, options.threads, options.rounds)
    print(figures)
    return int(any(target.verdict != "met" for target in figures.targets))


if __name__ == "__main__":
    sys.exit(main())
