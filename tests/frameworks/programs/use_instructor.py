import instructor
import openai
import pytest
from pydantic import BaseModel


class Place(BaseModel):
    city: str


asked = {"messages": [{"role": "user", "content": "?"}], "response_model": Place}
for client, own in (
    (instructor.from_provider("openai/any"), {}),
    (instructor.from_openai(openai.OpenAI()), {"model": "any"}),
):
    assert client.create(**asked, **own).city == "Oslo"
    assert list(client.create_partial(**asked, **own))[-1].city == "Oslo"
    with pytest.raises(Exception, match="`false` is false"):
        client.create(**asked, **own, extra_body={"checks": "false"})
