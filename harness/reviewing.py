"""Runs `shortlist review`, and works its page as a person would."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from harness.browser import Tab
from harness.servers import Process

_IS_SHOWN = "document.querySelector('#item:not([hidden], [inert])') !== null"


@contextmanager
def reviewing(
    folder: Path,
    *arguments: object,
    command: Sequence[object] = (sys.executable, "-m", "shortlist"),
) -> Iterator[tuple[Process, str]]:
    """Gives the process and the page's address."""
    in_folder = ("sh", "-c", 'cd "$0" && exec "$@"', folder)
    with Process([*in_folder, *command, "review", *arguments]) as process:
        yield process, process.wait_for(lambda: re.search(r"Review at (\S+)\n", process.log))[1]


def shown_text(tab: Tab) -> str:
    """Waits for an item."""
    tab.wait_for(_IS_SHOWN)
    return str(tab.each("#text")[0])


def turn(tab: Tab, key: str = "Enter") -> None:
    """Presses a key that leaves the item, and waits for the next item or for a pause."""
    tab.evaluate("window.left = document.querySelector('#text').firstChild")
    tab.press(key)
    tab.wait_for("!left.isConnected || !document.querySelector('#pause').hidden")


def select(tab: Tab, words: str) -> None:
    """Drags the mouse across the first place where the text has these words."""
    start, end = tab.evaluate(f"""{{
        const node = document.querySelector("#text").firstChild, words = {json.dumps(words)};
        const start = node.data.indexOf(words);
        [start, start + words.length].map(offset => {{
            const range = new Range();
            range.setStart(node, offset);
            range.collapse(true);
            const box = range.getClientRects()[0];
            return [box.x, box.y + box.height / 2];
        }});
    }}""")
    tab.drag(start, end)
