"""What a saved model costs in a new process without PyTorch: the time to its first result, and its memory."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boxwright._tools.bench.worker import ContenderError, default_malloc_variables
from tools import workload
from tools.bench.detector_case import DetectorCase
from tools.bench.measure import Settings


@dataclass(frozen=True)
class Deployment:
    load_seconds: float  # With importing Boxwright.
    first_call_seconds: float
    later_call_seconds: float
    peak_bytes: int  # Up to the end of the first call.
    resident_bytes: list[int]  # After each image of the soak, which are crops of the photos at random sizes.

    @property
    def extra_seconds(self) -> float:
        return self.load_seconds + self.first_call_seconds - self.later_call_seconds

    @property
    def soak_peaks(self) -> tuple[int, int]:
        """Of its first and its second half."""
        half = len(self.resident_bytes) // 2
        return max(self.resident_bytes[:half]), max(self.resident_bytes[half:])


def deployment(case: DetectorCase, settings: Settings, soak_images: int) -> Deployment:
    """With default malloc settings. Raises ContenderError if the process fails."""
    with tempfile.TemporaryDirectory() as folder:
        model, photos = Path(folder, "model.bxw"), Path(folder, "photos.npz")
        case.export(model)
        others = {name: workload.photo(name).numpy() for name in workload.PHOTOS if name != case.photo}
        np.savez(photos, first=case.image().numpy(), **others)  # type: ignore[arg-type]
        script = Path(__file__).with_name("without_torch.py")
        command = [sys.executable, *map(str, (script, model, photos, settings.threads, soak_images))]
        result = subprocess.run(command, env=default_malloc_variables(), capture_output=True, text=True)
    if result.returncode != 0:
        raise ContenderError(f"exit status {result.returncode}: {result.stderr.strip()[-300:]}")
    return Deployment(**json.loads(result.stdout))
