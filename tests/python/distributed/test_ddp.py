"""DistributedDataParallel under torchrun. One launch runs every case that is selected, as importing takes longest."""

import json
import os
import subprocess
import sys

import ddp_cases
import pytest
from ddp_cases import OPTIONS, PROCESSES, STEPS, WAYS


def cases():
    quick = [
        ("mask_rcnn", "ddp_of_boxwright", "plain"),
        *(("retinanet", way, "plain") for way in ("boxwright_of_ddp", "ddp_of_torch", "torch_of_ddp")),
        ("trainer", "ddp_of_torch_fullgraph", "plain"),
        *(("network", "ddp_of_boxwright", option) for option in OPTIONS),
        ("network", "boxwright_of_ddp", "no_sync"),
        ("network", "torch_of_ddp", "plain"),
    ]
    every = [
        *((kind, way, option) for kind in ("network", "retinanet") for way in WAYS for option in ("plain", *OPTIONS)),
        *((kind, way, "plain") for kind in ("mask_rcnn", "trainer") for way in WAYS),
    ]
    return [pytest.param("/".join(case), marks=() if case in quick else pytest.mark.full) for case in every]


@pytest.fixture(scope="module")
def results(request, tmp_path_factory):
    """Of each process. They meet through files, and gloo keeps to the loopback interface."""
    folder = tmp_path_factory.mktemp("ddp")
    selected = [item.callspec.params["case"] for item in request.session.items if item.path == request.path]
    meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder}/rendezvous"]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={PROCESSES}",
        "--local-addr=127.0.0.1",
    ]
    variables = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    }
    subprocess.run([*torchrun, *meeting, ddp_cases.__file__, folder, *selected], env=variables, check=True)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(PROCESSES)]


def expected_counts(kind, way):
    """Of programs and of Dynamo's graphs, from the second step on."""
    if "torch" not in way or kind in ("retinanet", "mask_rcnn"):
        return 1, 0
    if kind == "trainer":  # The code after the detector is a program of its own, unless the graph is whole.
        return (1, 1) if "fullgraph" in way else (2, 1)
    # Each graph is cut in two. Unless told that sizes vary, Dynamo traces again when it first sees one change.
    return (2, 1) if "fullgraph" in way else (4, 2)


@pytest.mark.parametrize("case", cases())
def test_the_gradients_are_those_of_one_process(case, results):
    kind, way, _ = case.split("/")
    for steps in (of_process[case] for of_process in results):
        assert not isinstance(steps, str), steps
        for step in steps:
            assert {name: error for name, error in step["errors"].items() if not error < 1e-4} == {}

        programs, graphs = expected_counts(kind, way)
        assert [step["programs"] for step in steps[1:]] == [programs] * (STEPS - 1)
        assert [step["graphs"] for step in steps[1:]] == [graphs] * (STEPS - 1)
