"""Strings that come with each call, under a key that an adapter names."""

import contextlib
import os
from unittest import mock

import pytest
import torch

from support import check


@pytest.fixture(autouse=True)
def _file_names_are_labels():
    with mock.patch("boxwright._engine.engine.label_keys", return_value=["file_name"]):
        yield


def calls():
    return [([{"image": torch.rand(3), "file_name": name}],) for name in ("a.png", "", "b/cd.jpg")]


def test_a_label_that_is_not_read_takes_no_new_program():
    check(lambda batch: {**batch[0]}["image"] * ("file_name" in batch[0]), *calls())


def caught(name):
    with contextlib.suppress(Exception):
        return name.endswith(".png")
    return False


READS = {
    "returned": lambda name: name,
    "compared": lambda name: name == "a.png",
    "truth": lambda name: 1 if name else 0,
    "formatted": lambda name: f"<{name}>",
    "str": str,
    "looked up": lambda name: {"a.png": 1}.get(name),
    "joined": lambda name: "".join([name]),
    "path": os.path.basename,
    "caught": caught,
}


@pytest.mark.parametrize("how", READS)
def test_a_label_that_is_read_has_its_value(how):
    check(lambda batch: (batch[0]["image"] + 1, READS[how](batch[0]["file_name"])), *calls(), graphs=3)
