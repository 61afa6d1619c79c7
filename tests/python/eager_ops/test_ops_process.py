"""What boxwright.ops does to its process: imports, threads and signals."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import torch

from boxwright import ops
from support import assert_same, random_boxes


def printed_by(script):
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_neither_dynamo_nor_torchvision_is_imported():
    script = """
import sys, boxwright
print("torch" in sys.modules)
import torch
x, boxes = torch.rand(1, 3, 8, 8, requires_grad=True), torch.tensor([[0.0, 0, 5, 5]])
boxwright.ops.roi_align(x, [boxes], 2).sum().backward()
boxwright.ops.nms(boxes, torch.ones(1), 0.5)
boxwright.ops.batched_nms(boxes, torch.ones(1), torch.ones(1), 0.5)
print("torch._dynamo" in sys.modules, "torchvision" in sys.modules)
"""
    assert printed_by(script) == ["False"] * 3


def test_the_module_can_first_be_named_while_compiling():
    script = """
import torch, boxwright
fast = boxwright.compile(lambda boxes: boxwright.ops.nms(boxes, boxes[:, 0], 0.5), strict=True)
print(*fast(torch.tensor([[0.0, 0, 5, 5], [1, 0, 5, 5], [7, 7, 9, 9]])).tolist())
"""
    assert printed_by(script) == ["2", "1"]


def test_threads_follow_torch_and_stop_for_ctrl_c():
    # A bin of 10^12 samples: only a signal can end the call, and only if another Python thread runs meanwhile.
    script = """
import os, signal, threading, torch
from boxwright.ops import roi_align
signal.signal(signal.SIGINT, signal.default_int_handler)
x, rois = torch.ones(1, 1, 4, 4), torch.tensor([[0.0, 0, 0, 3, 3]] * 2)
def tasks(threads):
    torch.set_num_threads(threads)
    roi_align(x, rois, 1)
    return set(os.listdir("/proc/self/task"))
torch.set_num_threads(4)
one, four = tasks(1), tasks(4)
print(len(four - one) >= 3, tasks(4) == four)
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    roi_align(x, rois, 1, sampling_ratio=10**12)
except KeyboardInterrupt:
    print(roi_align(x, rois, 1).sum().item())
"""
    assert printed_by(script) == ["True", "True", "2.0"]


def test_threads_can_call_at_once():
    def pool(x):
        return ops.roi_align(x, [boxes], 5)

    boxes, maps = random_boxes(100, 20.0), [torch.randn(1, 40, 20 + i, 30) for i in range(4)]
    with ThreadPoolExecutor(4) as threads:
        assert_same(list(threads.map(pool, maps * 10)), list(map(pool, maps)) * 10, tolerance=0)
