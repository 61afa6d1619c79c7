import re

import torch

from tools.bench import exports
from tools.bench.options import parse


def test_a_row_has_the_time_of_export_and_its_target(monkeypatch, capsys):
    monkeypatch.setitem(exports.CASES, "relu", lambda: exports.Case(torch.nn.ReLU().eval(), torch.zeros(3), 0))
    assert exports.main(parse(["--exports", "relu", "--threads", str(torch.get_num_threads())])) == 0
    assert re.search(r"\| relu \| [\d.]+ s \| 0 s: missed \|", capsys.readouterr().out)
