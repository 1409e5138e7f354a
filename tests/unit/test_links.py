"""What the manual points to exists."""

import re

import pytest
from support import ROOT

from fedray.config.reading import bundled

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_bundled_names_exist(page):
    text = page.read_text()
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for name in re.findall(r"fedray (?:run|sweep|search|check) ((?:papers|examples)/[\w-]+)", text):
        assert name in bundled()
