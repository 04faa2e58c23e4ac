"""Opens a file in headless Chromium, and talks to it over the DevTools pipe."""

import json
import os
import subprocess
from contextlib import contextmanager
from itertools import count
from tempfile import TemporaryDirectory

from harness.servers import eventually
from tests.support.tools import require

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--remote-debugging-pipe"),
    *(["--no-sandbox"] if os.geteuid() == 0 else []),  # As root, it would not start otherwise.
)


class Tab:
    def __init__(self, process):
        self._process, self._ids, self._session = process, count(1), {}
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", **target, flatten=True)

    def send(self, method, **params):
        message = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._receive()).get("id") != message["id"]:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def evaluate(self, code):
        reply = self.send(
            "Runtime.evaluate", expression=code, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def each(self, selector, code="e.textContent"):
        """Evaluates `code` for each element `e` that matches."""
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map(e => {code})")

    def _receive(self):
        data = bytearray()
        while (byte := self._process.stdout.read(1)) != b"\0":
            assert byte, "Chromium has ended"
            data += byte
        return json.loads(data)


@contextmanager
def opened_in_browser(path, width=1200):
    require("chromium")
    # Chromium reads its commands from descriptor 3, and replies on 4.
    command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "-", *_FLAGS]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        TemporaryDirectory(ignore_cleanup_errors=True) as profile,
        subprocess.Popen([*command, f"--user-data-dir={profile}"], **pipes) as process,
    ):
        try:
            tab, screen = Tab(process), {"width": width, "height": 800, "deviceScaleFactor": 1}
            tab.send("Emulation.setDeviceMetricsOverride", **screen, mobile=False)
            tab.send("Page.navigate", url=path.resolve().as_uri())
            is_loaded = "location.protocol == 'file:' && document.readyState == 'complete'"
            eventually(lambda: tab.evaluate(is_loaded))
            yield tab
        finally:
            process.terminate()
