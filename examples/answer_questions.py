"""A service that answers questions about a text file, with a quotation from it or with null.

Run `python examples/answer_questions.py FILE PORT`, and then GET /?q=YOUR+QUESTION.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np

import shortlist
from shortlist_client import ShortlistError

MODELS = [
    "hf:HuggingFaceTB/SmolLM2-360M-Instruct",
    "hf:sentence-transformers/all-MiniLM-L6-v2",
    "hf:cross-encoder/ms-marco-MiniLM-L6-v2",
]
NEAREST, LEAST_RELEVANCE = 20, -5  # This reranker gives an unrelated passage about -10.
QUOTATION = {"type": ["string", "null"], "x-verbatim": True}
SCHEMA = {"type": "object", "properties": {"answer": QUOTATION}, "required": ["answer"]}


def answer(question: str) -> object:
    cosines = vectors @ client.embed([question])[0]
    nearest = [passages[index] for index in np.argsort(-cosines)[:NEAREST]]
    _, relevance, passage = client.rerank(question, nearest, truncate=True)[0]
    if relevance < LEAST_RELEVANCE:
        return {"answer": None}
    found = client.generate(f"{passage}\n\nQuestion: {question}", schema=SCHEMA, source=passage)
    return found.value | {"passage": passage}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        try:
            status, body = 200, answer(parse_qs(urlsplit(self.path).query).get("q", [""])[0])
        except ShortlistError as error:
            status, body = 400, {"error": str(error)}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


if len(sys.argv) != 3:
    sys.exit(__doc__)
paragraphs = Path(sys.argv[1]).read_text("utf-8-sig").split("\n\n")
passages = [" ".join(each.split()) for each in paragraphs if each.strip()]
with shortlist.local(MODELS) as client:
    vectors = np.array([client.embed([each], truncate=True)[0] for each in passages])
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler)
    print(f"Ready on port {server.server_port}", flush=True)
    server.serve_forever()
