"""Every client extracts from a document alike."""

import base64
import json
import re
from functools import cache

import grpc
import pytest
from google.protobuf.json_format import MessageToDict

from harness.servers import eventually, free_port
from shortlist_client import build_request
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.clients.drivers import case
from tests.clients.peers import playing
from tests.support.scripted import MARK, saying, scripted_server

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::shortlist_client.CutWarning")]

TEMPLATE = MARK.join(
    ["{% for m in messages %}{% if loop.last %}", "{% endif %}{{ m.content }}{% endfor %}\x03"]
)
"""The script sees the piece, an ETX, and the answer so far."""
CITY = re.compile(r"Oslo|Rome|𠮷田|Llanfair\w+")
CITIES = {"type": "array", "items": {"type": "string", "x-verbatim": True}}
SCHEMA = {"type": "object", "properties": {"cities": CITIES}, "required": ["cities"]}
PIECES = ["\ufeff🦉🦉 Grüße aus Oslo.", "東京 🦉,\r\n𠮷田, Rome.", "Maybe 🦉 back to Oslo"]
DOCUMENT = "\r\n\r\n".join(PIECES)
UNAVAILABLE = grpc.StatusCode.UNAVAILABLE


def among(*languages):
    """Runs a test in these clients. "async" is Python's other one."""
    return pytest.mark.parametrize("language", languages)


in_all = among("python", "async", "typescript", "go")


@cache
def listing(piece):
    """Lists the piece's cities. After "Maybe", one candidate in four lists none."""
    whole, empty = (
        json.dumps({"cities": c}, ensure_ascii=False) for c in (CITY.findall(piece), [])
    )
    return saying({whole: 3, empty: 1} if "Maybe" in piece else {whole: 1})


def reading(text):
    piece, _, so_far = text.partition(b"\x03")
    return listing(piece.decode(errors="replace"))(so_far)


@pytest.fixture(scope="module")
def reader():
    with scripted_server(template=TEMPLATE, script=reading) as server:
        yield server


@pytest.fixture
def extract(driver_for, language, reader):
    """Runs cases against the model that lists cities, unless it is given another address."""
    drive = driver_for("python" if language == "async" else language)

    def extract(*cases, **settings):
        plan = {"address": reader.addresses["grpc"], "async": language == "async", "cases": cases}
        return drive(plan | settings)[0]

    return extract


def asking(document=DOCUMENT, **options):
    options = {"schema": SCHEMA, "n": 1, "seed": 1, "describe": False} | options
    return case("extract", [], **options) | {"document": document, "pieceTokens": 32}


def merged(value, **more):
    best = pb.Candidate(text=json.dumps(value), valid=True, **more)
    return pb.GenerateResponse(best=best, candidates=[best], ranking=[0])


@in_all
def test_the_merged_answer_has_slices_of_the_document_and_shares_by_piece(extract):
    (outcome,) = extract(asking(n=8, temperature=1) | {"overlapTokens": 0})
    assert outcome["value"] == {"cities": ["Oslo", "𠮷田", "Rome"]}
    assert list(outcome["slices"].values()) == [["Oslo", "Oslo"], ["𠮷田"], ["Rome"]]
    assert outcome["pieces"] == PIECES and outcome["warnings"] == []
    assert outcome["progress"] == [[done, 3] for done in range(4)]
    assert 0.5 <= outcome["shares"]["/cities/0"].pop("2") < 1
    assert outcome["shares"] == {f"/cities/{at}": {piece: 1} for at, piece in enumerate("011")}


@in_all
def test_a_piece_that_could_not_be_read_is_in_the_warnings(extract):
    (outcome,) = extract(
        asking("We start out in Rome.\n\nLlanfairpwllgwyngyll next.", max_tokens=24)
    )
    assert outcome["value"] == {"cities": ["Rome"]}
    (warning,) = outcome["warnings"]
    assert warning.startswith("piece 1, at characters 23 to 49, is missing")


@in_all
def test_a_merged_answer_that_breaks_the_schema_is_no_valid_candidate(extract):
    (outcome,) = extract(asking(schema=CITIES | {"minItems": 4}))
    (reason,) = outcome["reasons"]
    assert reason.startswith("once the pieces are merged")


@among("python", "async", "typescript")
def test_a_type_parses_the_merged_answer_or_rejects_it_without_asking_again(extract, reader):
    before = reader.metric("requests_total", outcome="ok")
    warm, cold = extract(*(asking(text, seed=None) | {"typed": True} for text in ("Rome", "Oslo")))
    assert warm["value"] == {"cities": ["ROME"]} and warm["slices"] == {"/cities/0": ["Rome"]}
    assert len(cold["reasons"]) == 1 and "is too cold" in cold["reasons"][0]
    eventually(lambda: reader.metric("requests_total", outcome="ok") == before + 2, 5)


@in_all
def test_what_does_not_apply_is_refused_by_name(extract):
    refused = {
        "document": asking(""),
        "constraint": asking(schema=None, regex="a"),
        "piece_tokens": asking() | {"pieceTokens": 15},
        "overlap_tokens": asking() | {"overlapTokens": 17},
        "selection.top": asking(top=1) | {"typed": True},
        "scorer": asking() | {"scorer": True},
    }
    outcomes = extract(*refused.values())
    assert [each["field"] for each in outcomes] == list(refused)
    assert {each["code"] for each in outcomes} == {"INVALID_ARGUMENT"}


@among("go")
def test_a_document_that_is_not_utf8_is_refused_by_name(extract):
    (outcome,) = extract(asking("") | {"bytes": base64.b64encode(b"Gr\xfc\xdfe").decode()})
    assert outcome["message"] == "document: is not valid UTF-8"


@in_all
def test_a_task_gives_the_options_that_the_call_does_not(extract, tmp_path):
    request = build_request([], schema=SCHEMA, n=1, checks="false")
    (path := tmp_path / "task.json").write_text(
        json.dumps({"version": 1, "request": MessageToDict(request)})
    )
    own = asking("Rome", schema=None, checks="true") | {"task": path}
    theirs, overridden = extract(own | {"request": {}}, own)
    assert "false" in theirs["reasons"][0] and overridden["value"] == {"cities": ["Rome"]}


def assert_it_ends_the_call(extract, reader, ending, expected):
    """The second call keeps the connection open for as long as the first could have run."""
    before = reader.metric("requests_total", outcome="cancelled")
    short, long = (asking("So we went on to Rome.\n\n" * pieces) for pieces in (100, 200))
    ended, whole = extract(short | {"ending": ending}, long)
    assert ended == expected and whole["value"] == {"cities": ["Rome"]}
    assert reader.metric("requests_total", outcome="cancelled") == before + 1
    eventually(lambda: reader.metric("admitted") == 0 and not reader.model.held, 5)


@in_all
def test_an_error_from_the_progress_callback_cancels_the_call(extract, reader):
    assert_it_ends_the_call(extract, reader, "throw", {"crash": "crashed"})


@among("async", "typescript", "go")
def test_a_signal_a_context_or_a_task_cancels_the_call(extract, reader):
    assert_it_ends_the_call(extract, reader, "cancel", {"code": "CANCELLED"})


@in_all
def test_a_call_is_repeated_only_until_its_first_message(extract):
    whole = [pb.Progress(pieces=1), merged("up")]
    attempts = iter([[UNAVAILABLE], whole])
    plays = {"early": lambda _: next(attempts), "late": [whole[0], UNAVAILABLE]}
    with playing(plays) as player:
        early, late = extract(*map(asking, plays), address=player.address, retries=1)
    assert (early["value"], early["progress"], late["code"]) == ("up", [[0, 1]], "UNAVAILABLE")
    assert [each.document for each in player.requests] == ["early", "early", "late"]


@in_all
def test_a_call_moves_on_from_servers_that_are_dead_or_draining(extract, reader):
    with playing({"Rome": [UNAVAILABLE]}) as draining:
        address = f"127.0.0.1:{free_port()},{draining.address},{reader.addresses['grpc']}"
        outcomes = extract(*[asking("Rome")] * 20, address=address, retries=0)
    assert [each["value"] for each in outcomes] == [{"cities": ["Rome"]}] * 20 and draining.requests


@in_all
def test_the_largest_document_may_have_a_span_in_every_line(extract):
    """Converting each span from the document's start would outlast the driver's timeout."""
    words = [f"𠮷{at:05}" for at in range(50_000)]
    document = "".join(f"{word:.<57}\r\n" for word in words)
    fields = [
        pb.Field(
            path=f"/{at}",
            confidence=1,
            spans=[pb.Span(start=59 * at, end=59 * at + 6)],
            readings=[pb.Reading(piece=at, share=1)],
        )
        for at in range(len(words))
    ]
    response = merged(words, fields=fields)
    assert response.ByteSize() > 4 << 20
    with playing({document: [response]}) as player:
        (outcome,) = extract(asking(document), address=player.address)
    assert outcome["slices"] == {f"/{at}": [word] for at, word in enumerate(words)}


@among("typescript")
def test_generate_gives_slices_of_its_source_in_the_same_way(extract):
    text, options = "🦉🦉 Oslo", {"schema": SCHEMA, "n": 1, "describe": False}
    chat = [{"role": "user", "content": each} for each in ("Earlier", text)]
    calls = [(chat, {}), ("Oslo", {"source": text}), (f"{MARK}{text}\x03", {"raw": True})]
    sources = [text, text, calls[-1][0]]
    cases = [
        {"flat": [prompt, options | more], "document": source}
        for (prompt, more), source in zip(calls, sources, strict=True)
    ]
    assert extract(*cases) == [{"/cities/0": ["Oslo"]}] * 3
