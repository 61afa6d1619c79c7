import pytest

import boxwright
from saving import CLASS_NAMES, tiny_mask_rcnn
from tools.workload import photo


@pytest.fixture(scope="session")
def detector_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "detector.bxw"
    boxwright.export(tiny_mask_rcnn(), ([photo()],), path, CLASS_NAMES)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.bxw"
