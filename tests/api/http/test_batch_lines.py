"""The body of a line in OpenAI's batch format means what it does on its route."""

import pytest

from shortlist.api.http.body import flat_options
from shortlist.errors import InvalidRequest
from tests.support.scripted import babbling

HELLO = [{"role": "developer", "content": [{"type": "text", "text": "Go"}]}]


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("chat/completions", {"messages": HELLO, "max_completion_tokens": 9, "verbosity": "low"}),
        ("completions", {"prompt": "Go", "best_of": 3, "guided_regex": "[ab]{4}", "stop": ""}),
        ("responses", {"input": "Go", "instructions": "Be brief.", "max_output_tokens": 9}),
    ],
)
def test_a_line_gets_the_candidates_that_its_route_does(post, scripted, route, body):
    body = body | {"model": "any", "seed": 5, "temperature": 1}
    reply = post(route, babbling(ending=0.01), **body)
    prompt, options = flat_options(f"/v1/{route}", body)
    response = scripted.client.generate(prompt, **options).response
    assert [each.scores.logprob for each in response.candidates] == [
        each["scores"]["logprob"] for each in reply.shortlist["candidates"]
    ]
    usage = reply.usage.input_tokens if route == "responses" else reply.usage.prompt_tokens
    assert response.usage.prompt_tokens == usage


@pytest.mark.parametrize(
    ("field", "url", "body"),
    [
        ("url", "/v1/embeddings", {"input": "Go"}),
        ("request", "/v1/responses", []),
        ("top_p", "/v1/responses", {"input": "Go", "top_p": 2}),
        ("shape", "/v1/responses", {"input": "Go", "shape": "round"}),
        ("tools[0]", "/v1/responses", {"input": "Go", "tools": [{"type": "web_search"}]}),
        ("prompt", "/v1/completions", {"prompt": ["a", "b"]}),
        ("prompt", "/v1/completions", {"prompt": [1, 2]}),
        ("echo", "/v1/completions", {"prompt": "a", "echo": True}),
        ("task", "/v1/completions", {"prompt": "a", "task": "task.json"}),
    ],
)
def test_what_a_batch_cannot_honour_or_warn_of_is_refused(field, url, body):
    with pytest.raises(InvalidRequest) as refusal:
        flat_options(url, body)
    assert refusal.value.field == field
