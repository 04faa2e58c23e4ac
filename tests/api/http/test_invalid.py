"""An invalid candidate never looks like a success, and never spoils a valid winner."""

import openai
import pytest
from pydantic import BaseModel

from tests.support.scripted import saying

ASKED = {"model": "any", "messages": [{"role": "user", "content": "Go"}], "seed": 1}
UNIQUE = {"type": "json_object", "schema": {"type": "array", "uniqueItems": True}}
SHORT, LONG = '{"word": "a"}', '{"word": "' + "b" * 30 + '"}'


class Word(BaseModel):
    word: str


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("body", "finish_reason", "reason"),
    [
        ({"response_format": UNIQUE}, "content_filter", "uniqueItems fails"),
        ({"checks": "false"}, "content_filter", "`false` is false"),
        ({"response_format": UNIQUE, "stop": ","}, "content_filter", "is not JSON"),
        ({"response_format": UNIQUE, "max_tokens": 2}, "length", "cut off by max_tokens"),
    ],
)
def test_with_no_valid_one_the_choice_is_a_refusal(post, stream, body, finish_reason, reason):
    reply = post("chat/completions", saying({"[1, 1]": 1}), stream=stream, **body)
    (choice,) = (reply[-1] if stream else reply).choices
    assert choice.finish_reason == finish_reason
    assert reason in (choice.delta if stream else choice.message).refusal


def test_the_sdk_does_not_parse_it_and_its_error_has_the_reason(scripted, api):
    scripted.model.script = saying({SHORT: 1})
    with pytest.raises(openai.ContentFilterFinishReasonError) as error:
        api.chat.completions.parse(**ASKED, response_format=Word, extra_body={"checks": "false"})
    assert "is false" in error.value.completion.choices[0].message.refusal


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("options", "loser"),
    [
        ({"prune": True}, "pruned"),
        ({"max_tokens": 20}, "invalid"),
        ({"checks": "output.word == 'a'"}, "invalid"),
        ({"checks": "output.word != 'a'"}, "invalid"),  # The losers end first.
    ],
)
def test_the_winner_parses_beside_the_losers(scripted, api, stream, options, loser):
    scripted.model.script = saying({SHORT: 3, LONG: 2})
    body = {**ASKED, "n": 8, "temperature": 1, "response_format": Word, "extra_body": options}
    if stream:
        with api.chat.completions.stream(**body) as events:
            choices = events.get_final_completion().choices
    else:
        choices = api.chat.completions.parse(**body).choices
        assert choices[0].message.parsed
    outcomes = {(c.finish_reason, bool(c.message.parsed), bool(c.message.refusal)) for c in choices}
    assert len(choices) == 8 and outcomes == {("stop", True, False), (loser, False, True)}
