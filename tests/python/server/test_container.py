"""The limits of control groups, from files that stand for the system's."""

import os
import subprocess
import sys

import pytest
import torch
from torchvision.transforms.functional import to_pil_image

import boxwright
from aids import SYSTEM_ROOT_LIBRARY
from saving import installed
from tools.workload import photo

V2, V1 = "sys/fs/cgroup", "sys/fs/cgroup/cpu"
GROUPS = "proc/self/cgroup"


def v1_quota(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100000}


QUOTAS = {
    "no files": ({}, None),
    "v2 unlimited": ({GROUPS: "0::/", f"{V2}/cpu.max": "max 100000"}, None),
    "v2 rounds up": ({GROUPS: "0::/", f"{V2}/cpu.max": "250000 100000"}, 3),
    "v2 under a core": ({GROUPS: "0::/", f"{V2}/cpu.max": "1000 100000"}, 1),
    "v2 own group": ({GROUPS: "0::/a.slice/b:c", f"{V2}/a.slice/b:c/cpu.max": "200000 50000"}, 4),
    "v2 a tighter parent": ({GROUPS: "0::/a/b", f"{V2}/a/b/cpu.max": "8 1", f"{V2}/a/cpu.max": "2 1"}, 2),
    "v2 damaged": ({GROUPS: "nonsense", f"{V2}/cpu.max": "5 0"}, None),
    "v1 unlimited": ({GROUPS: "3:cpu:/", **v1_quota(V1, -1)}, None),
    "v1 own group as the root": ({GROUPS: "3:cpu,cpuacct:/docker/abc", **v1_quota(V1, 150000)}, 2),
    "v1 own group": (
        {GROUPS: "4:cpuset:/b\n3:cpuacct,cpu:/a\n0::/", **v1_quota(f"{V1}/a", 500000), **v1_quota(f"{V1}/b", 1)},
        5,
    ),
}


def system_with(root, files):
    """The environment of a process that sees these files."""
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return os.environ | {"LD_PRELOAD": str(SYSTEM_ROOT_LIBRARY), "BOXWRIGHT_TEST_SYSTEM_ROOT": str(root)}


def printed(script, variables):
    result = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


@pytest.mark.parametrize("name", QUOTAS)
def test_the_quota_is_found(name, tmp_path):
    files, quota = QUOTAS[name]
    script = "from boxwright import _native; print(_native.cpu_quota(), _native.available_threads())"
    cpus = len(os.sched_getaffinity(0))
    assert printed(script, system_with(tmp_path, files)) == [f"{quota} {min(quota or cpus, cpus)}"]


@pytest.fixture
def saved(tmp_path):
    boxwright.export(lambda x: x.mean(), (torch.rand(3, 8, 8),), tmp_path / "mean.bxw")
    return tmp_path / "mean.bxw"


def test_python_keeps_to_the_quota_unless_it_is_given_a_count(tmp_path, saved):
    script = f"""
import os, torch, boxwright
def threads(call):
    before = set(os.listdir("/proc/self/task"))
    call(x)
    print(1 + len(set(os.listdir("/proc/self/task")) - before))
torch.set_num_threads(6)
x = torch.ones(3, 8, 8) + 1
kept = []
threads(lambda x: kept.append(boxwright.load({str(saved)!r})) or kept[0](x))
threads(lambda x: boxwright.ops.nms(x[0, :, :4], x[0, 0], 0.5))
threads(boxwright.compile(torch.neg))
threads(boxwright.compile(torch.neg, options={{"threads": 4}}))
"""
    assert printed(script, system_with(tmp_path, QUOTAS["v2 under a core"][0])) == ["1", "1", "1", "4"]


@pytest.mark.parametrize("name", ["v2 under a core", "v1 own group"])
def test_the_runner_keeps_to_the_quota(name, tmp_path):
    files, quota = QUOTAS[name]
    boxwright.export(lambda x: x / 3, (photo(),), tmp_path / "thirds.bxw")
    to_pil_image(photo(size=(200, 200))).save(tmp_path / "photo.png")
    command = [installed("bin", "boxwright-run"), tmp_path / "thirds.bxw", tmp_path / "photo.png"]
    with subprocess.Popen(command, env=system_with(tmp_path, files), stdout=subprocess.PIPE) as runner:
        assert runner.stdout.read(1) == b"{"  # The rest does not fit in the pipe, so the process waits.
        assert len(os.listdir(f"/proc/{runner.pid}/task")) == min(quota, len(os.sched_getaffinity(0)))
        runner.stdout.read()


MEMORY_LIMITS = {
    "v2": {GROUPS: "0::/a/b", f"{V2}/a/memory.max": 300 << 20, f"{V2}/a/memory.stat": f"file 9\nanon {200 << 20}"},
    "v1": {
        GROUPS: "4:memory:/a",
        f"{V2}/memory/memory.limit_in_bytes": 2**63 - 4096,
        f"{V2}/memory/a/memory.limit_in_bytes": 300 << 20,
        f"{V2}/memory/a/memory.stat": f"rss 1\ntotal_rss {200 << 20}",
    },
    "v2 with shared and kernel memory": {
        GROUPS: "0::/",
        f"{V2}/memory.max": 300 << 20,
        f"{V2}/memory.stat": f"anon {20 << 20}\nfile {250 << 20}\npagetables {10 << 20}\nshmem {170 << 20}",
    },
    "v1 with shared memory": {
        GROUPS: "4:memory:/",
        f"{V2}/memory/memory.limit_in_bytes": 300 << 20,
        f"{V2}/memory/memory.stat": f"shmem 1\ntotal_cache {250 << 20}\ntotal_rss {30 << 20}\ntotal_shmem {170 << 20}",
    },
}


@pytest.mark.parametrize("version", MEMORY_LIMITS)
def test_a_buffer_beyond_the_memory_limit_is_an_error(version, tmp_path, saved):
    script = f"""
import numpy, boxwright
model = boxwright.load({str(saved)!r})
for side in (4000, 10):
    try:
        print(model(numpy.broadcast_to(numpy.float32(2), (3, side, side))))
    except boxwright.OutOfMemoryError as error:
        print(error)
"""
    refusal = "boxwright: out of memory: cannot allocate 183 MiB, with 100 MiB available"
    assert printed(script, system_with(tmp_path, MEMORY_LIMITS[version])) == [refusal, "2.0"]
