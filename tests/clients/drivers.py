"""Runs plans through each client. Two of them are built outside the checkout.

A plan has a client's settings and its `cases`. Its result is an outcome for each case, or the
message with which the settings were refused.
"""

import asyncio
import json
import shutil
from functools import partial

from google.protobuf.json_format import MessageToDict, ParseDict

from harness.servers import ROOT
from shortlist_client import (
    AsyncClient,
    CallError,
    Client,
    Delta,
    NoValidCandidate,
    Rejected,
    Tls,
    build_request,
)
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.clients.extracting import extract
from tests.clients.models import MODEL_MODES, ask_model
from tests.support.tools import require, run

LANGUAGES = ("python", "typescript", "go")


def case(mode="unary", prompt="Go", timeout=None, **options):
    deadline = {"timeout": timeout} if timeout else {}
    return {"mode": mode, "request": MessageToDict(build_request(prompt, **options)), **deadline}


def essence(outcome):
    """Leaves out what depends on the moment: timing, cache hits, how deltas were merged."""
    if "events" in outcome or "response" in outcome:
        whole = outcome.get("response") or outcome["events"][-1]["result"]
        return ParseDict({**whole, "usage": {}, "timing": {}}, pb.GenerateResponse())
    if outcome.get("code") in ("CANCELLED", "DEADLINE_EXCEEDED"):
        return outcome["code"]
    return outcome


def word_of(value):
    """Reads `word` from a structured value, or from the first call."""
    value = value[0]["arguments"] if isinstance(value, list) else value
    return value if isinstance(value, str) else value["word"]


def by_length(value):
    """Each driver's scorer."""
    return None if "x" in (word := word_of(value)) else len(word)


def vote(client, request, case):
    """Calls with a key, a scorer or both, and lists what they were asked.

    The key is a word's letters in any order, and the score is its length. The key rejects a "q"
    with a reason and a "z" with none, the scorer rejects an "x", and both crash at a "!".
    """
    asked = []

    def heard(role, value):
        asked.append(f"{role} {(word := word_of(value))}")
        if "!" in word:
            raise ArithmeticError("crashed")
        return word

    def key(value):
        if "q" in (word := heard("key", value)):
            raise Rejected(f"{word} has a q")
        if "z" in word:
            raise Rejected
        return {"letters": sorted(word)}

    def scorer(value):
        if "x" in (word := heard("scorer", value)):
            raise Rejected(f"{word} has an x")
        return len(word)

    options = {each.__name__: each for each in (key, scorer) if case[each.__name__]}
    try:
        if case["texts"]:
            response = client.rank(request, case["texts"], **options).response
        elif case["streams"]:
            response = client.stream(request, **options).answer().response
        else:
            response = client.generate(request, **options).response
    except NoValidCandidate as error:
        response = error.response
    except ArithmeticError as error:
        return {"crash": str(error)}
    return {"response": MessageToDict(response), "asked": asked}


def partials_of(stream, *, is_leaving):
    items = []
    try:
        for each in stream.partials():
            items.append([each.index, each.value, each.text, each.final])
            if is_leaving:
                break
            if each.warnings:
                return {"partials": items, "warnings": each.warnings}
    except NoValidCandidate as error:
        return {"partials": items, "reasons": error.reasons}
    return {"partials": items}


def drive_python(plan):
    tls = Tls(plan["ca"], plan.get("cert"), plan.get("key")) if "ca" in plan else None
    settings = {name: plan[name] for name in ("token", "retries", "metadata") if name in plan}
    connect = partial(AsyncClient, plan["address"], **settings) if plan.get("async") else None

    def call(method, *arguments, **options):
        async def awaited():
            async with connect() as own:
                return await getattr(own, method)(*arguments, **options)

        return asyncio.run(awaited()) if connect else getattr(client, method)(*arguments, **options)

    def outcome(case):
        request, timeout = ParseDict(case["request"], pb.GenerateRequest()), case.get("timeout")
        task, scorer = case.get("task"), by_length if case.get("scorer") else None
        if case["mode"] == "top":
            send = partial(client.rank, texts=case["texts"]) if "texts" in case else client.generate
            answer = send(request, scorer=scorer)
            return {
                "top": [[each.candidate.index, each.value] for each in answer.top],
                "scores": [c.scores.score if c.valid else None for c in answer.response.candidates],
                "probabilities": answer.probabilities,
                "warnings": [each.warnings for each in answer.top],
            }
        if case["mode"] == "vote":
            return vote(client, request, case)
        if case["mode"] == "extract":
            return extract(client, request, case, connect)
        if case["mode"] in MODEL_MODES:
            return ask_model(call, request, case)
        if case["mode"] == "unary":
            answer = call("generate", request, timeout=timeout, task=task)
            return {"response": MessageToDict(answer.response)}
        if case["mode"] == "render":
            return MessageToDict(client.render_prompt(request, task=task))
        if case["mode"] == "late":
            stream = client.stream(request)
            return {"seeds": [*next(stream).seeds]} | partials_of(stream, is_leaving=False)
        if case["mode"] in ("partials", "leave"):
            stream = client.stream(request, task=task, scorer=scorer)
            return partials_of(stream, is_leaving=case["mode"] == "leave")
        with client.stream(request, task=task, scorer=scorer) as stream:
            if case["mode"] == "cancel":
                next(event for event in stream if isinstance(event, Delta))
                stream.close()
            return {"events": [{"result": MessageToDict(stream.answer().response)}]}

    def guarded(case):
        try:
            return outcome(case)
        except NoValidCandidate as error:
            return {"reasons": error.reasons}
        except CallError as error:
            return {"code": error.code.name, "message": error.message, "field": error.field}

    try:
        options = plan.get("channelOptions")
        client = Client(plan["address"], tls=tls, channel_options=options, **settings)
    except ValueError as error:
        return str(error)
    with client:
        return [guarded(case) for case in plan["cases"]]


def build_driver(language, folder):
    """Returns a function from plans to their results. The Python client runs in this process."""
    if language == "python":
        return lambda *plans, env=None: [drive_python(plan) for plan in plans]
    package = ROOT / "clients" / language
    shutil.copytree(ROOT / "tests/clients" / language, folder, dirs_exist_ok=True)
    if language == "go":
        require("go")
        run("go", "mod", "edit", "-replace", f"shortlist={package}", cwd=folder)
        run("go", "mod", "tidy", cwd=folder)
        run("go", "build", "-o", "driver", ".", cwd=folder)
    else:
        require("node", "npm")
        run("npm", "install", "--prefix", package)
        tarball = run("npm", "pack", "--silent", package, cwd=folder).stdout.strip()
        run("npm", "install", f"./{tarball}", cwd=folder)
        run("npm", "run", "build", cwd=folder)

    def drive(*plans, env=None, program="driver"):
        command = (
            [folder / program] if language == "go" else ["node", folder / f"dist/{program}.js"]
        )
        done = run(*command, input=json.dumps(plans, default=str), env=env, timeout=60)
        return json.loads(done.stdout)

    return drive
