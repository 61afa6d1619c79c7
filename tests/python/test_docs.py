"""The manual's links lead somewhere, and the messages that it quotes are the product's."""

import re

import pytest

from tools.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def anchors_in(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors_in(target), f"{name}#{anchor}"


def test_troubleshooting_quotes_real_messages():
    files = [*(ROOT / "python" / "boxwright").rglob("*.py"), *(ROOT / "src").rglob("*.cpp")]
    source = "".join(file.read_text() for file in files)
    page = (ROOT / "docs" / "how-to" / "troubleshoot.md").read_text()
    first_cells = re.findall(r"^\| (`.*?) \|", page, re.MULTILINE)
    quoted = [message for cell in first_cells for message in re.findall("`(.+?)`", cell)]
    assert len(quoted) > 20
    assert [part for message in quoted for part in message.split("…") if part.strip() not in source] == []
