"""gRPC's own side of the protocol, its limits and its end. The cases are in grpc_cases.py."""

import sys

import pytest

from served import run_script


@pytest.mark.parametrize("case", ["contents", "limits", "time_runs_out", "sigterm"])
def test_over_grpc(models, case):
    run_script(sys.executable, "grpc_cases.py", case, models["outer"].parent)
