"""Runs the demo in a terminal, and saves its live view, as that ends, as docs/demo.png."""

import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import matplotlib
import pyte
from PIL import Image, ImageDraw, ImageFont

_ROOT = Path(__file__).parent.parent
_COLUMNS, _LINES = 124, 80
_WIDTH, _HEIGHT, _MARGIN = 12, 23, 20
_BACKGROUND = "#16181d"
_COLOURS = {
    "default": "#d8dee9",
    "black": _BACKGROUND,
    "red": "#f0717b",
    "green": "#8fd46d",
    "brown": "#ebcb8b",
    "cyan": "#7fd0e0",
}


def run_demo() -> pyte.Screen:
    stream = pyte.ByteStream(screen := pyte.Screen(_COLUMNS, _LINES))
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": str(_COLUMNS), "LINES": str(_LINES)}
    command = [sys.executable, str(_ROOT / "scripts/demo.py"), *sys.argv[1:]]
    with subprocess.Popen(command, stdout=theirs, env=env) as demo:
        os.close(theirs)
        with suppress(OSError):  # Linux's way to say that the other end has closed.
            while data := os.read(ours, 1 << 16):
                stream.feed(data)
    if demo.returncode:
        sys.exit(demo.returncode)
    return screen


def draw(screen: pyte.Screen) -> Image.Image:
    folder = Path(matplotlib.get_data_path(), "fonts/ttf")
    fonts = [ImageFont.truetype(folder / f"DejaVuSansMono{end}.ttf", 20) for end in ("", "-Bold")]
    lines = next(at for at, text in enumerate(screen.display) if text.startswith("Ranked by"))
    size = (_COLUMNS * _WIDTH + 2 * _MARGIN, lines * _HEIGHT + 2 * _MARGIN)
    canvas = ImageDraw.Draw(image := Image.new("RGB", size, _BACKGROUND))
    for line in range(lines):
        for column, cell in screen.buffer[line].items():
            x, y = _MARGIN + column * _WIDTH, _MARGIN + line * _HEIGHT
            if cell.bg != "default":
                canvas.rectangle((x, y, x + _WIDTH, y + _HEIGHT), _COLOURS[cell.bg])
            canvas.text((x, y), cell.data, _COLOURS[cell.fg], fonts[cell.bold])
    return image.quantize(method=Image.Quantize.FASTOCTREE)


if __name__ == "__main__":
    draw(run_demo()).save(_ROOT / "docs/demo.png", optimize=True)
