"""Contenders that misbehave in chosen ways. A worker process imports them, so they are not in the test module."""

import os
import signal
import threading
import time
from pathlib import Path

import torch

from tools.bench.contenders import Runner

EXPECTED = {"boxes": torch.tensor([[0.0, 0, 9, 9]]), "labels": torch.tensor([1]), "scores": torch.tensor([0.9])}


def correct(_case, _threads):
    assert os.environ["MALLOC_MMAP_MAX_"] == "0"
    return Runner(lambda: EXPECTED)


def wrong(_case, _threads):
    return Runner(lambda: EXPECTED | {"labels": torch.tensor([2])})


def wrong_the_third_time(_case, _threads):
    labels = iter([1, 1, 2, 1, 1])
    return Runner(lambda: EXPECTED | {"labels": torch.tensor([next(labels)])})


def raising(_case, _threads):
    raise NotImplementedError("no such op")


def crashing(_case, _threads):
    return Runner(lambda: os.kill(os.getpid(), signal.SIGKILL))


def ticking(case, _threads):
    """Has a thread that never rests, and that lengthens the file named by the case for as long as it runs."""

    def tick():
        with Path(case.model).open("wb", buffering=0) as file:
            while file.write(b"."):
                time.sleep(0.001)

    threading.Thread(target=tick, daemon=True).start()
    return Runner(lambda: time.sleep(0.1))


def hungry(_case, _threads):
    """Needs 300 MiB in its first call and 100 MiB in each later one."""
    mebibytes = iter([300])
    return Runner(lambda: torch.ones(next(mebibytes, 100) << 20, dtype=torch.uint8))
