import pytest
import torch


@pytest.fixture(autouse=True)
def _inference_with_fresh_dynamo():
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    with torch.no_grad():
        yield
