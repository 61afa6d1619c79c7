"""Holds a saved model to eager on inputs that go other ways through its code than the example."""

import json
import re

import torch

import boxwright


@torch.no_grad()
def assert_takes_all(model, example, inputs, folder, **options):
    """An input that eager refuses must be refused. Gives the loaded model."""
    boxwright.export(model, (example,), folder / "model.bxw", **options)
    loaded, compared = boxwright.load(folder / "model.bxw"), 0
    for x in inputs:
        try:
            expected = model(x.clone())
        except (RuntimeError, ValueError, IndexError):
            try:
                loaded(x)
            except boxwright.InputError:
                continue
            raise AssertionError(f"eager refuses an input of shape {list(x.shape)}, and the file takes it") from None
        torch.testing.assert_close(loaded(x), expected, rtol=1e-4, atol=1e-4)
        compared += 1
    assert 2 * compared >= len(inputs)
    return loaded


def saved_graph(folder):
    data = (folder / "model.bxw").read_bytes()
    return json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]["graph"]


def count_of(op, graph):
    return len(re.findall(rf"^\s*(?:%.* = )?{op}\(", graph, re.MULTILINE))
