import os
from pathlib import Path

import pytest
import torch

os.environ["BOXWRIGHT_VERIFY"] = "1"
pytest.register_assert_rewrite("support")

TESTS = Path(__file__).parent
# What runs beside detectron2's tests, on its PyTorch, which is the oldest that is supported.
QUICK_CORE = (
    "calls/test_interface.py",
    "calls/test_gradients.py",
    "calls/test_training.py",
    "calls/test_tensor_types.py",
    "calls/test_weights.py",
    "calls/test_labels.py",
    "calls/test_python_numbers.py",
    "dynamo/test_graphs.py",
    "dynamo/test_tensors_as_numbers.py",
    "dynamo/test_whole_models.py",
    "eager_ops",
    "guards",  # Its Python is watched in another way, too.
    "ops/test_aliasing.py",
    "ops/test_aten_ops.py",
    "ops/test_detection_ops.py",
    "ops/test_torchvision_ops.py",
)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow, full-size tests")
    parser.addoption("--detectron2", action="store_true", help="run detectron2's tests and a quick core set")


def pytest_ignore_collect(collection_path, config):
    """Each environment collects only what it has the packages for. A path on the command line is never ignored."""
    if not config.getoption("--detectron2"):
        return collection_path in (TESTS / "with_detectron2", TESTS / "gpu") or None
    if config.args_source != pytest.Config.ArgsSource.TESTPATHS:
        return None
    chosen = [TESTS / name for name in ("with_detectron2", *QUICK_CORE)]
    return (
        not any(collection_path.is_relative_to(path) or path.is_relative_to(collection_path) for path in chosen) or None
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
