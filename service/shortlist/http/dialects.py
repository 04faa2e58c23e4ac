"""Rewrites the fields of OpenAI, vLLM and llama-server as our flat options."""

from shortlist.errors import InvalidRequest, shorten
from shortlist.http.fields import UNSUPPORTED, Body, give, take

_SYNONYMS = {
    **{"guided_json": "schema", "guided_regex": "regex", "guided_choice": "choices"},
    **{"guided_grammar": "gbnf", "repetition_penalty": "repeat_penalty"},
    **{"json_schema": "schema", "grammar": "gbnf", "n_predict": "max_tokens", "n_cmpl": "n"},
}
_STRUCTURED_OUTPUTS = {"json": "schema", "regex": "regex", "choice": "choices", "grammar": "gbnf"}
_WITHOUT_EFFECT = {
    *("model", "user", "metadata", "store", "service_tier", "safety_identifier", "prediction"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
    *("cache_prompt", "id_slot", "timings_per_token", "priority", "request_id"),
}
_NEUTRAL: dict[str, list[object]] = {
    **{name: [False] for name in ("echo", "ignore_eos", "use_beam_search")},
    **{name: [False] for name in ("include_stop_str_in_output", "return_tokens")},
    **{name: [0] for name in ("min_tokens", "n_probs", "mirostat")},
    **{name: [1] for name in ("typical_p", "length_penalty")},
    **{name: [""] for name in ("suffix", "grammar")},
    **{name: [[]] for name in ("functions", "stop_token_ids", "bad_words")},
    "logit_bias": [{}, []],
    "function_call": ["none", "auto"],
    "modalities": [["text"]],
    "verbosity": ["medium"],
    "skip_special_tokens": [True],
    "top_k": [-1],
    "seed": [-1],
}
_OF_REASONING = {"effort", "summary", "generate_summary"}
_EFFORTS = {"none": 0, "minimal": 64, "low": 128, "medium": 256, "high": 1024, "xhigh": 2048}
"""Each one's budget of reasoning, in tokens."""


def translate(body: Body) -> None:
    """What it leaves is a flat option, or is not known."""
    if (mode := body.get("mirostat")) in (0, 2):  # llama-server's: off, or version 2.
        given = {name: body.pop(f"mirostat_{name}", None) for name in ("tau", "eta")}
        body["mirostat"] = mode and given
    for name, value in list(body.items()):
        if name in _WITHOUT_EFFECT or value in _NEUTRAL.get(name, []):
            del body[name]
    for theirs, ours in _SYNONYMS.items():
        give(body, ours, body.pop(theirs, None), theirs)
    for theirs, value in take(body, "structured_outputs", dict, {}).items():
        field = f"structured_outputs.{shorten(theirs)}"
        if theirs in _STRUCTURED_OUTPUTS:
            give(body, _STRUCTURED_OUTPUTS[theirs], value, field)
        elif value:
            raise InvalidRequest(field, UNSUPPORTED)
    if type(seed := body.get("seed")) is int and -(2**63) <= seed < 2**64:
        body["seed"] = seed % 2**32
    take_format(body, take(body, "response_format", dict), "response_format")
    _take_reasoning(body)


def take_format(body: Body, format: Body | None, field: str) -> None:
    match format:
        case None | {"type": "text"}:
            return
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)} as named}:
            pass
        case {"type": "json_schema" | "json_object", "schema": dict(schema)} as named:
            pass
        case {"type": "json_object"} as named if format.get("schema") is None:
            schema = body.get("schema", {"type": "object"})
        case _:
            problem = "must be of type text, json_object, or json_schema with a schema"
            raise InvalidRequest(field, problem)
    if isinstance(meaning := named.get("description"), str) and isinstance(schema, dict):
        schema = {"description": meaning} | schema
    give(body, "schema", schema, field)


def _take_reasoning(body: Body) -> None:
    """Our own `reasoning` has the last word."""
    switches = take(body, "chat_template_kwargs", dict, {})
    for name in switches.keys() - {"enable_thinking"}:
        raise InvalidRequest(f"chat_template_kwargs.{shorten(name)}", UNSUPPORTED)
    wish = take(dict(switches), "enable_thinking", bool, within="chat_template_kwargs.")
    field, effort = "reasoning_effort", body.pop("reasoning_effort", None)
    if isinstance(body.get("reasoning"), dict) and body["reasoning"].keys() & _OF_REASONING:
        asked = {key: value for key, value in body.pop("reasoning").items() if value is not None}
        for name in asked.keys() - _OF_REASONING:
            raise InvalidRequest(f"reasoning.{shorten(name)}", UNSUPPORTED)
        field, effort, wish = "reasoning.effort", asked.get("effort"), bool(asked)
    if effort is not None:
        if not isinstance(effort, str) or effort not in _EFFORTS:
            problem = f"is {shorten(repr(effort))}; it must be one of {', '.join(_EFFORTS)}"
            raise InvalidRequest(field, problem)
        wish = _EFFORTS[effort] or False
    if wish is not None:
        body.setdefault("reasoning", wish)
