"""A stand-in for the Hugging Face hub on loopback, for its real client. It has one repository."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

from huggingface_hub import constants

REPOSITORY = "o/r"
MEMBER, STRANGER = "hf_member", "hf_stranger"
"""Valid tokens, with and without access."""
UNSERVED_COMMIT = "b" * 40

_ROUTES = [
    r"/api/models/(?P<repo>o/\w+)/tree/(?P<revision>[^/]+)",
    r"/api/models/(?P<repo>o/\w+)(/revision/(?P<revision>[^/]+))?",
    r"/(?P<repo>o/\w+)/resolve/(?P<revision>[^/]+)/(?P<name>.+)",
]


def etag_of(content):
    return hashlib.sha256(content).hexdigest()


class Hub(ThreadingHTTPServer):
    """Large files come from a second server, as the real ones come from another host."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Api)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.storage = ThreadingHTTPServer(("127.0.0.1", 0), _Storage)
        self.storage.hub = self.hub = self
        self.refs, self.commits, self.blobs = {}, {}, {}
        self.access = "public"
        self.redirects = self.honours_ranges = True
        self.offers_xet = False
        self.hash_of = etag_of
        self.damaged = set()
        """Contents whose last byte is changed on the way."""
        self.announced = None
        """A commit that the API claims, in place of the true one."""
        self.stall_at = None
        """The next transfer stops at this byte, until `go_on` is set."""
        self.go_on = threading.Event()
        self.requests, self.transfers, self.tokens_at_storage = [], [], []
        self.cache = folder / "hub"
        self.repository = self.cache / "models--o--r"
        self.env = {
            "HF_ENDPOINT": self.url,
            "HF_HUB_CACHE": str(self.cache),
            "HF_TOKEN_PATH": str(folder / "token"),
            "HF_TOKEN": "",
            "HUGGING_FACE_HUB_TOKEN": "",
            "LLAMA_CACHE": "",
            "SHORTLIST_CACHE_DIR": str(folder / "cache"),
        }

    def push(self, files, ref="main"):
        """Gives the commit. A list of names stands for files that hold "GGUF" and their name."""
        if not isinstance(files, dict):
            files = {name: b"GGUF" + name.encode() for name in files}
        self.refs[ref] = commit = f"{len(self.commits) + 1:040x}"
        self.commits[commit] = files
        self.blobs |= {etag_of(content): content for content in files.values()}
        return commit

    def partials(self):
        return {path.name: path.stat().st_size for path in self.cache.rglob("*.incomplete")}


@contextmanager
def mock_hub(folder, monkeypatch):
    """This process uses it at once, and another does if given its `env`."""
    with Hub(folder) as hub, hub.storage:
        for name, value in hub.env.items():
            monkeypatch.setenv(name, value)
        # The client read its variables when it was imported.
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", hub.env["HF_HUB_CACHE"])
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", hub.env["HF_TOKEN_PATH"])
        for server in (hub, hub.storage):
            threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield hub
        finally:
            hub.go_on.set()
            hub.shutdown()
            hub.storage.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET()

    def answer(self, status, headers, length=0):
        self.send_response(status)
        for name, value in {**headers, "content-length": length}.items():
            self.send_header(name, value)
        self.end_headers()

    def send_file(self, content, headers):
        hub = self.server.hub
        asked = hub.honours_ranges and re.fullmatch(r"bytes=(\d+)-", self.headers["range"] or "")
        start, size = int(asked[1]) if asked else 0, len(content)
        if asked:
            headers = headers | {"content-range": f"bytes {start}-{size - 1}/{size}"}
        self.answer(206 if asked else 200, headers, size - start)
        if self.command == "HEAD":
            return
        hub.transfers.append((etag_of(content), start))
        if content in hub.damaged:
            content = content[:-1] + bytes([content[-1] ^ 1])
        stop, hub.stall_at = hub.stall_at, None
        with suppress(ConnectionError):
            self.wfile.write(content[start:stop])
            if stop is not None:
                hub.go_on.wait(60)
                self.wfile.write(content[stop:])

    def log_message(self, *arguments):
        pass


class _Storage(_Handler):
    def do_GET(self):
        if token := self.headers["authorization"]:
            self.server.hub.tokens_at_storage.append(token)
        self.send_file(self.server.hub.blobs[self.path.removeprefix("/")], {})


class _Api(_Handler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append(unquote(path))
        if not (route := next(filter(None, (re.fullmatch(r, path) for r in _ROUTES)), None)):
            return self.answer(404, {})
        name = unquote(route.groupdict().get("name", ""))
        if refusal := self.refusal(route["repo"], name):
            return self.answer(*refusal)
        revision = unquote(route["revision"] or "main")
        commit = hub.refs.get(revision, revision)
        if (files := hub.commits.get(commit)) is None:
            return self.answer(404, {"x-error-code": "RevisionNotFound"})
        if name:
            return self.resolve(files.get(name), {"x-repo-commit": commit})
        if "/tree/" in path:
            facts = [{"type": "file", "path": n, "size": 1, "oid": quote(n)} for n in files]
        else:
            facts = {"id": REPOSITORY, "sha": hub.announced or commit}
        self.answer(200, {}, len(body := json.dumps(facts).encode()))
        return self.wfile.write(body)

    def refusal(self, repository, name):
        """Anyone may list a gated repository, and a private one looks like none at all."""
        token = (self.headers["authorization"] or "").removeprefix("Bearer ")
        status = 404 if token else 401
        if token not in ("", MEMBER, STRANGER):
            return 401, {"x-error-message": "Invalid credentials in Authorization header"}
        if repository != REPOSITORY or (self.server.access == "private" and token != MEMBER):
            return status, {"x-error-code": "RepoNotFound"} if token else {}
        if self.server.access == "gated" and name and token != MEMBER:
            return 403 if token else 401, {"x-error-code": "GatedRepo"}
        return None

    def resolve(self, content, headers):
        if content is None:
            return self.answer(404, headers | {"x-error-code": "EntryNotFound"})
        etag = etag_of(content)
        if not self.server.redirects:
            return self.send_file(content, headers | {"etag": f'"{self.server.hash_of(content)}"'})
        location = f"http://127.0.0.1:{self.server.storage.server_port}/{etag}"
        linked = {"x-linked-etag": f'"{etag}"', "x-linked-size": len(content), "location": location}
        if self.server.offers_xet:
            linked |= {"x-xet-hash": etag, "x-xet-refresh-route": f"{self.server.url}/xet"}
        return self.answer(302, headers | linked)
