import re

import torch

from tools.bench import exports
from tools.bench.options import parse


def test_a_row_has_the_export_and_a_race_on_each_photo(monkeypatch, capsys):
    shapes = []

    def model(images):
        return [{"boxes": image[:, :1, :4].float()[0]} for image in images]

    case = exports.Case(model, [torch.zeros(3, 8, 8).byte()], 0, lambda image: lambda: shapes.append(image.shape))
    monkeypatch.setitem(exports.CASES, "corner", lambda: case)
    monkeypatch.setattr(exports, "_PHOTO_SIZES", ((6, 8), (12, 16)))
    assert exports.main(parse(["--exports", "corner", "--rounds", "2", "--threads", str(torch.get_num_threads())])) == 0
    race = r"\d+ ms against \d+ ms, [\d.]+x"
    assert re.search(rf"\| corner \| [\d.]+ s \| 0 s: missed \| {race} \| {race} \|", capsys.readouterr().out)
    assert shapes == [(3, 6, 8)] * 3 + [(3, 12, 16)] * 3
