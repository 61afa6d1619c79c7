"""./dev docs checks the links within the manual. These tests show that it can fail, and check the README's links."""

import json
import re
import subprocess
import sys

import pytest

from tools.paths import ROOT


@pytest.mark.parametrize(
    ("link", "complaint"),
    [
        ("index.md#home", None),
        ("absent.md", "the target is not found"),
        ("index.md#absent", "anchor"),
        ("absent", "unrecognized relative link"),
    ],
)
def test_a_dead_link_fails_the_build(link, complaint, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "index.md").write_text(f"# Home\n\n[A link]({link})\n")
    one_page = {"INHERIT": str(ROOT / "mkdocs.yml"), "nav": ["index.md"], "plugins": [], "hooks": []}
    (tmp_path / "mkdocs.yml").write_text(json.dumps(one_page))
    result = subprocess.run([sys.executable, "-m", "mkdocs", "build"], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode == 0) == (complaint is None), result.stderr
    assert complaint is None or complaint in result.stderr


def test_the_readme_links_to_what_exists():
    links = re.findall(r"\]\(([^)#]+)#?([^)]*)\)", (ROOT / "README.md").read_text())
    assert len(links) > 20
    for name, anchor in links:
        assert (ROOT / name).exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.+)$", (ROOT / name).read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings]
