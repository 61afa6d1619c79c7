"""Commands from the docs run as they are written."""

import re
import shlex

import pytest

from boxwright._cli.main import main
from tools.paths import ROOT

PAGE = ROOT / "docs" / "reference" / "command-line.md"
EXPLAINING = re.findall(r"^boxwright (explain .*)$", PAGE.read_text(), re.MULTILINE)
SMALL = ["--set", "min_size=96", "--set", "max_size=128"]


@pytest.mark.parametrize(("index", "shown"), [(0, "1 graph"), (1, "conv")])
def test_the_examples_of_explain(index, shown, capsys):
    assert len(EXPLAINING) == 2
    assert main([*shlex.split(EXPLAINING[index]), *SMALL]) == 0
    assert shown in capsys.readouterr().out
