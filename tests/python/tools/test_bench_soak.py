import pytest

from tools.bench.detector_case import DetectorCase
from tools.bench.soak import Soak, soak


@pytest.mark.parametrize(
    ("resident", "verdict"),
    [
        ([50, 90, 100, 99, 101, 95, 100, 101], "met"),
        ([100, 100, 100, 100, 100, 101, 102, 103], "MISSED"),
        ([200, 100, 100, 100, 110, 120, 130, 140], "MISSED"),
    ],
)
def test_growth_in_the_second_half_is_a_miss(resident, verdict):
    assert str(Soak(resident, network_sizes=8, compilations=1)).endswith(verdict)


@pytest.mark.full
def test_the_network_sees_many_sizes_and_is_compiled_once():
    result = soak(DetectorCase("maskrcnn_resnet50_fpn", detections=10, size=(96, 2304)), threads=2, calls=8)
    assert (len(result.resident_bytes), result.compilations) == (8, 1)
    assert result.network_sizes > 4
