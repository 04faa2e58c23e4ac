import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from pydantic import BaseModel

from harness.servers import eventually, free_port
from shortlist_client import AsyncClient, CallError, Client, Delta, NoValidCandidate
from tests.clients.peers import silent_address, stand_in
from tests.support.scripted import endless, saying


class Pet(BaseModel):
    legs: int


PETS = saying({'{"legs": 4}': 3, '{"legs": 2}': 1})


@pytest.mark.parametrize(
    ("options", "value"),
    [
        ({"schema": Pet}, Pet(legs=4)),
        ({"schema": Pet.model_json_schema()}, {"legs": 4}),
        ({"template": '{{"legs": {n}}}', "slots": {"n": "integer"}}, {"n": "4"}),
        ({}, '{"legs": 4}'),
    ],
)
def test_the_winner_comes_parsed(scripted, options, value):
    scripted.model.script = PETS
    assert scripted.client.generate("Go", n=8, seed=1, **options).value == value


def test_an_answer_has_its_seed_and_confidence(scripted):
    scripted.model.script = PETS
    answer = scripted.client.generate("Go", schema=Pet, n=16, seed=1)
    assert 0.5 < answer.agreement < 1
    assert answer.confidence == {"/legs": pytest.approx(0.75)}
    assert scripted.client.generate("Go", schema=Pet, seed=answer.seed).value == answer.value


def test_no_valid_candidate_raises_with_the_reasons(scripted):
    with pytest.raises(NoValidCandidate, match=r"is false \(x2\)") as error:
        scripted.client.generate("Go", regex="a", n=2, checks="false")
    assert pickle.loads(pickle.dumps(error.value)).reasons == ["checks[0] `false` is false"] * 2


def test_the_async_client_gives_what_the_blocking_one_does(scripted):
    scripted.model.script = PETS
    options = {"schema": Pet, "n": 4, "seed": 3}

    async def scenario():
        async with AsyncClient(scripted.addresses["grpc"]) as client:
            async with client.stream("Go", **options) as stream:
                deltas = [e.text async for e in stream if isinstance(e, Delta) and e.index == 0]
            with pytest.raises(CallError, match="top_p"):
                await anext(client.stream("Go", top_p=2))
            assert await client.check_constraint(schema={"not": False}) == ["/not"]
            assert (await client.server_info()).model == "scripted"
            return "".join(deltas), await stream.answer(), await client.generate("Go", **options)

    text, streamed, unary = asyncio.run(scenario())
    expected = scripted.client.generate("Go", **options).response.candidates
    assert streamed.response.candidates == unary.response.candidates == expected
    assert text == expected[0].text


def test_closing_an_async_stream_or_cancelling_a_task_cancels_the_call(scripted):
    scripted.model.script = endless
    scripted.model.hold()

    async def scenario():
        async with AsyncClient(scripted.addresses["grpc"]) as client:
            async with client.stream("Go") as stream:
                await anext(stream)
                task = asyncio.create_task(client.generate("Go"))
                await asyncio.to_thread(eventually, lambda: scripted.metric("admitted") == 2)
            task.cancel()
            await asyncio.to_thread(eventually, lambda: scripted.metric("admitted") == 0)

    asyncio.run(scenario())


def test_the_async_client_takes_turns_at_the_addresses_that_answer():
    async def scenario(address):
        async with AsyncClient(address, retries=0, timeout=10, metadata={"k": "v"}) as client:
            streamed = [await client.stream("Go").answer() for _ in range(30)]
            unary = [await client.generate("Go") for _ in range(4)]
        return sorted(answer.text for answer in streamed[-4:] + unary)

    with stand_in("a") as a, stand_in("b") as b, silent_address() as silent:
        assert asyncio.run(scenario(f"{silent},{a.address},{b.address}")) == [*"aaaabbbb"]
    assert a.heard[0]["k"] == "v"


def test_closing_the_client_cancels_its_calls_with_no_retry(scripted):
    scripted.model.hold()
    with ThreadPoolExecutor(1) as pool, Client(scripted.addresses["grpc"]) as client:
        call = pool.submit(client.generate, "Go", timeout=30)
        eventually(lambda: scripted.model.is_waiting)
        client.close()
    assert call.exception().code is grpc.StatusCode.CANCELLED


def test_a_deadline_covers_the_retries():
    with (
        Client(f"127.0.0.1:{free_port()}", retries=1000) as client,
        pytest.raises(CallError) as error,
    ):
        client.generate("Go", timeout=0.5)
    assert error.value.code is grpc.StatusCode.DEADLINE_EXCEEDED
