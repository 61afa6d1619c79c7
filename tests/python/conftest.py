import gc
import os
from pathlib import Path

import pytest
import torch

os.environ["BOXWRIGHT_VERIFY"] = "1"
pytest.register_assert_rewrite("agreement", "support")

TESTS = Path(__file__).parent
# What runs beside detectron2's tests, on its PyTorch, which is the oldest that is supported.
QUICK_CORE = (
    "engine/test_interface.py",
    "engine/test_gradients.py",
    "engine/test_training.py",
    "engine/test_unread_strings.py",
    "capture",
    "dynamo/test_graphs.py",
    "dynamo/test_tensors_as_numbers.py",
    "dynamo/test_whole_models.py",
    "eager_ops",
    "guards",  # Its Python is watched in another way, too.
    "ops/test_aliasing.py",
    "ops/test_aten_ops.py",
    "ops/test_detection_ops.py",
    "ops/test_torchvision_ops.py",
    "saved/test_branches.py",  # Its bytecode differs too.
    "saved/test_saved_loops.py",
)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow, full-size tests")
    parser.addoption("--detectron2", action="store_true", help="run detectron2's tests and a quick core set")


def pytest_configure(config):
    """Under pytest-xdist there is a worker for each core, so each keeps to one thread, and so do its subprocesses."""
    if hasattr(config, "workerinput"):
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """A file's tests stay together, as they share compiled models, outcomes and launches."""
    from xdist.scheduler import LoadFileScheduling

    return LoadFileScheduling(config, log)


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


def pytest_collection_finish():
    """The libraries' millions of objects live to the end, and each full collection would walk them again."""
    gc.freeze()
    if not torch.cuda.is_available():
        # Dynamo registers a fake GPU. Autograd would start a thread for it, and then refuse in forked children.
        torch.ones((), requires_grad=True).backward()


def pytest_unconfigure():
    gc.unfreeze()  # Or extension modules report their types as leaked.


@pytest.fixture(autouse=True)
def _seeded():
    """Where there is no GPU, `torch.manual_seed` formats the whole stack, which takes longer than many a test."""
    torch.default_generator.manual_seed(0)
    if torch.cuda.is_available():
        torch.cuda.manual_seed_all(0)


@pytest.fixture
def _two_threads():
    """For PyTorch, and so for every compiled model that is given no count of its own."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)
