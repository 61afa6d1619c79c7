"""The interpreter exits while daemon threads are in calls."""

import subprocess
import sys

import pytest
import torch

import boxwright

SCRIPT = """
import atexit, sys, threading, time

def finish_one_more_round():
    for called in rounds:
        called.clear()
        assert called.wait(100)
    print("served to the last")

atexit.register(finish_one_more_round)  # It runs after any that Boxwright registers.
import boxwright
{calls}

def serve(call, called):
    while True:
        call()
        called.set()

class SlowToGo:
    def __del__(self, sleep=time.sleep):
        sleep(0.5)  # Each thread has time to ask for the GIL.

rounds = [threading.Event() for _ in calls]
for call, called in zip(calls, rounds):
    call()
    threading.Thread(target=serve, args=(call, called), daemon=True).start()
sys.slow_to_go = SlowToGo()
sys.exit(7)
"""

LOADED = """
import numpy
model, x = boxwright.load(sys.argv[1], threads=2), numpy.ones((300, 300), numpy.float32)
calls = [lambda: model(x), lambda: boxwright.load(sys.argv[1], threads=1)]
"""

WITH_PYTORCH = """
import torch
x, boxes = torch.rand(300, 300), torch.rand(2000, 4).cumsum(1)
square, drawing = boxwright.compile(lambda x: x @ x), boxwright.compile(lambda x: x + torch.rand_like(x))
calls = [
    lambda: square(x),
    lambda: drawing(x),
    lambda: boxwright.ops.nms(boxes, boxes[:, 0], 0.9),
    lambda: boxwright.ops.roi_align(x[None, None], [boxes], 7),
]
"""


@pytest.mark.parametrize("calls", [LOADED, WITH_PYTORCH], ids=["loaded", "compiled and ops"])
def test_the_exit_is_clean(calls, tmp_path):
    boxwright.export(lambda x: x @ x, (torch.rand(8, 8),), tmp_path / "square.bxw")
    command = [sys.executable, "-c", SCRIPT.format(calls=calls), tmp_path / "square.bxw"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stdout, result.stderr) == (7, "served to the last\n", "")
