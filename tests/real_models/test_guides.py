"""The guides and the README show what their examples print, on the models that they name."""

import pytest

from harness.servers import ROOT, SMOLLM3
from tests.support.pages import GUIDES, is_in, name_of, run_page
from tests.support.tools import require_model


@pytest.mark.timeout(1800)  # The first page of a model downloads and converts it.
@pytest.mark.parametrize("page", [ROOT / "README.md", *GUIDES], ids=name_of)
def test_every_example_prints_what_the_page_shows(page, tmp_path):
    if SMOLLM3 in page.read_text():
        require_model(SMOLLM3)
    wrong = [
        f"{example.code}\nThe page shows:\n{example.shown}\nIt printed:\n{example.printed}"
        for example in run_page(page, tmp_path)
        if not is_in(example.shown, example.printed)
    ]
    if wrong:
        pytest.fail("\n".join(wrong), pytrace=False)
