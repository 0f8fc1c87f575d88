"""Reads the examples in the manual, so that tests can run them."""

import re

from tests import ROOT


def blocks(page, language):
    """The page's fenced code blocks in that language. `page` is relative to the repository."""
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)
