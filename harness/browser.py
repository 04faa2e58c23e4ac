"""Opens pages in headless Chromium, and talks to it over the DevTools pipe."""

import base64
import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from harness.servers import eventually

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--remote-debugging-pipe"),
    *(["--no-sandbox"] if os.geteuid() == 0 else []),  # As root, it would not start otherwise.
)
_KEY_CODES = {"Backspace": 8, "Tab": 9, "Enter": 13, "Escape": 27, "ArrowUp": 38, "ArrowDown": 40}


class Browser:
    def __init__(self, commands: IO[bytes], replies: IO[bytes]) -> None:
        self._commands, self._replies, self._ids = commands, replies, count(1)
        self.events: list[dict[str, Any]] = []

    def open(self, url: str, width: int = 1200, height: int = 800) -> "Tab":
        target = self.send("Target.createTarget", url="about:blank", newWindow=True)
        tab = Tab(self, self.send("Target.attachToTarget", **target, flatten=True)["sessionId"])
        for domain in ("Runtime", "Log", "Network"):
            tab.send(f"{domain}.enable")
        tab.send("Emulation.setFocusEmulationEnabled", enabled=True)
        tab.resize(width, height)
        tab.send("Page.navigate", url=url)
        tab.wait_for("location.protocol != 'about:' && document.readyState == 'complete'")
        return tab

    def send(self, method: str, session: str | None = None, **params: object) -> Any:
        message = {"id": next(self._ids), "method": method, "params": params}
        message |= {"sessionId": session} if session else {}
        self._commands.write(json.dumps(message).encode() + b"\0")
        self._commands.flush()
        while (reply := self._receive()).get("id") != message["id"]:
            self.events.append(reply)
        if "error" in reply:
            raise RuntimeError(reply)
        return reply["result"]

    def _receive(self) -> dict[str, Any]:
        data = bytearray()
        while (byte := self._replies.read(1)) != b"\0":
            if not byte:
                raise RuntimeError("Chromium has ended")
            data += byte
        return dict(json.loads(data))


class Tab:
    """Its keys and its mouse are real input events, as a person's would be."""

    def __init__(self, browser: Browser, session: str) -> None:
        self._browser, self._session = browser, session

    def send(self, method: str, **params: object) -> Any:
        return self._browser.send(method, self._session, **params)

    def evaluate(self, code: str) -> Any:
        reply = self.send(
            "Runtime.evaluate", expression=code, returnByValue=True, awaitPromise=True
        )
        if "exceptionDetails" in reply:
            raise RuntimeError(reply)
        return reply["result"].get("value")

    def each(self, selector: str, code: str = "e.textContent") -> Any:
        """Evaluates `code` for each element `e` that matches."""
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map(e => {code})")

    def wait_for(self, code: str, seconds: float = 60) -> Any:
        return eventually(lambda: self.evaluate(code), seconds)

    def press(self, *keys: str) -> None:
        for key in keys:
            text = "\r" if key == "Enter" else "" if key in _KEY_CODES else key
            event = {"key": key, "windowsVirtualKeyCode": _KEY_CODES.get(key, 0)}
            self.send("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
            self.send("Input.dispatchKeyEvent", type="keyUp", **event)

    def click(self, selector: str) -> None:
        centre = self.evaluate(f"""{{
            const found = document.querySelector({selector!r});
            found.scrollIntoView({{block: "center"}});
            const box = found.getBoundingClientRect();
            [box.x + box.width / 2, box.y + box.height / 2];
        }}""")
        self.drag(centre, centre)

    def drag(self, start: list[float], end: list[float]) -> None:
        steps = (("mousePressed", start), ("mouseMoved", end), ("mouseReleased", end))
        for kind, (x, y) in steps:
            self.send("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def resize(self, width: int, height: int, scale: float = 1) -> None:
        screen = {"width": width, "height": height, "deviceScaleFactor": scale}
        self.send("Emulation.setDeviceMetricsOverride", **screen, mobile=False)

    def prefer(self, scheme: str) -> None:
        """Takes `light` or `dark`."""
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.send("Emulation.setEmulatedMedia", features=features)

    def screenshot(self, path: Path) -> None:
        path.write_bytes(base64.b64decode(self.send("Page.captureScreenshot")["data"]))


@contextmanager
def chromium() -> Iterator[Browser]:
    # Chromium reads its commands from descriptor 3, and replies on 4.
    command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "-", *_FLAGS]
    with TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command.append(f"--user-data-dir={profile}")
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdin and process.stdout
            try:
                yield Browser(process.stdin, process.stdout)
            finally:
                process.terminate()
