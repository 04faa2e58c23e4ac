"""Follows the guide to labels as far as the review page, and saves that as docs/review.png.

Run it from the checkout as `python -m scripts.draw_review`. It needs Chromium.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.browser import chromium
from harness.reviewing import reviewing, shown_text, turn
from harness.servers import ROOT

_EXAMPLE = ROOT / "examples/support"
_COMMANDS = (
    "fit labels.csv --schema schema.json --prompt-column message --sample-below 0 -o task.json",
    "batch inbox.csv --task task.json --precision 95 -o answers.csv",
)
_WIDTH, _HEIGHT, _SCALE = 1060, 560, 1.5


def main() -> None:
    with TemporaryDirectory() as name:
        folder = Path(name)
        for file in _EXAMPLE.iterdir():
            (folder / file.name).symlink_to(file)
        for command in _COMMANDS:
            subprocess.run(
                [sys.executable, "-m", "shortlist", *command.split()], cwd=name, check=True
            )
        with (
            reviewing(folder, "answers.csv", "--task", "task.json") as (_, address),
            chromium() as browser,
        ):
            tab = browser.open(address)
            tab.resize(_WIDTH, _HEIGHT, _SCALE)
            shown_text(tab)
            turn(tab, "s")  # The second row has more values to show.
            shown_text(tab)
            tab.screenshot(ROOT / "docs/review.png")


if __name__ == "__main__":
    main()
