import pytest
import torch

import boxwright
from saving import CLASS_NAMES, tiny_mask_rcnn
from served import COLOURS, serving
from tools.workload import photo


def mixed(x, flags, step, small, half):
    return {"sums": x.sum(1) * step, "not": ~flags, "small": small.t(), "half": half * 2, "brain": x.bfloat16()}


def widened(brain):
    return brain.float()


def outer(x):
    return x[:, None] * x[None]


def count(rows):
    total = torch.zeros(64)
    for _ in range(rows.shape[0]):
        total = total + 1
    return total + rows.sum()


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Saved models that take plain tensors, by name."""
    folder = tmp_path_factory.mktemp("served")
    small, half = torch.ones(2, 3, dtype=torch.int8), torch.ones(6, dtype=torch.float16)
    examples = {
        mixed: (torch.rand(5, 4), torch.ones(7, dtype=torch.bool), torch.tensor(2), small, half),
        widened: (torch.ones(3, dtype=torch.bfloat16),),
        outer: (torch.rand(5),),
        count: (torch.rand(5, 3),),
    }
    for function, example in examples.items():
        boxwright.export(function, example, folder / f"{function.__name__}.bxw")
    return {path.stem: path for path in folder.iterdir()}


@pytest.fixture(scope="session")
def detector(tmp_path_factory):
    path = tmp_path_factory.mktemp("served") / "detector.bxw"
    boxwright.export(boxwright.detector(tiny_mask_rcnn(), score_threshold=0.3), ([photo()],), path, CLASS_NAMES)
    return path


@pytest.fixture(scope="session")
def server(models, detector):
    """With every model, and the usual limits."""
    with serving(COLOURS, detector, *models.values(), "--threads", 2) as running:
        yield running
