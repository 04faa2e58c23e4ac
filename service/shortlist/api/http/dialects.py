"""Translates the top-level fields of OpenAI, vLLM, llama-server and Codex into our flat options.

A field that has no such option is ignored, ignored with a warning, or refused.
"""

import re

from shortlist.api.http.fields import UNSUPPORTED, Fields
from shortlist.api.http.options import OPTIONS, Translation
from shortlist.errors import InvalidRequest, shorten

_SYNONYMS = {
    **{"guided_json": "schema", "json_schema": "schema", "guided_regex": "regex"},
    **{"repetition_penalty": "repeat_penalty", "n_cmpl": "n"},
}
_CAPS = {
    **dict.fromkeys(("max_tokens", "n_predict"), False),
    **dict.fromkeys(("max_completion_tokens", "max_output_tokens"), True),
}
"""Each field that limits the answer's length, and whether the reasoning counts towards it."""
_EFFORTS = {
    **{"none": 0, "minimal": 64, "low": 128, "medium": 256},
    **{"high": 1024, "xhigh": 2048, "max": 4096},
}
"""The budget of reasoning, in tokens, for each level of effort."""
_BUDGETS = ("thinking_token_budget", "thinking_budget_tokens", "reasoning_budget_tokens")
_TRUNCATIONS = ("top_k", "top_p", "min_p")
_PENALTIES = ("repeat_penalty", "presence_penalty", "frequency_penalty")
_SAMPLING = ("temperature", *_TRUNCATIONS, *_PENALTIES, "mirostat")

_STARTS_AS_LARK = re.compile(r"(?:\s|(?:#|//).*)*+(?:%|[?!]*+[\w.-]++\s*+:(?!:=))")
_LARK_RULE = re.compile(r"^[ \t]*+[?!]*+(_?[a-z][\w-]*+)[^:\n]*+:", re.MULTILINE)

NEEDS_STATE = "needs stored state, and this server keeps none"
STATEFUL = f"{NEEDS_STATE}; send the whole conversation, as frameworks do when `store` is false"

_HARMLESS = {
    # Who is calling, and for which account.
    *("user", "metadata", "client_metadata", "safety_identifier", "access_programs"),
    *("request_id", "session_id", "store", "storage_routing"),
    # Speed and caching.
    *("service_tier", "priority", "prediction", "background_options", "id_slot", "cache_prompt"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "n_cache_reuse"),
    *("kv_transfer_params", "ec_transfer_params", "backend_sampling", "guided_decoding_backend"),
    *(f"speculative.{name}" for name in ("n_max", "n_min", "p_min", "type", "ngram_min_hits")),
    *("speculative.ngram_size_n", "speculative.ngram_size_m"),
    # How to shorten a prompt that does not fit. Such a prompt is always refused here.
    *("truncation", "context_management", "truncation_side", "n_keep", "n_discard"),
    # Hints of style, and the form of the reply.
    *("verbosity", "guided_whitespace_pattern", "spaces_between_special_tokens"),
    *("stream_interval", "sse_ping_interval", "timings_per_token", "return_progress", "verbose"),
    *("include_reasoning", "reasoning_format", "reasoning_control", "reasoning_budget_message"),
    *("response_fields", "parse_tool_calls", "preserved_tokens", "message_delimiters"),
    *("reasoning_budget_start_tag", "reasoning_budget_end_tag", "reasoning_budget_end_tags"),
    *("chat_format", "chat_parser", "grammar_type", "t_max_prompt_ms"),
    # Settings of features that are off, or that are dealt with below.
    *("audio", "image", "max_tool_calls", "media_io_kwargs", "mm_processor_kwargs"),
    *("mm_payload", "return_mm_kwargs", "return_token_offsets", "routed_experts_prompt_start"),
    *("xtc_threshold", "dynatemp_exponent", "adaptive_decay", "min_keep", "repeat_last_n"),
    *("dry_base", "dry_allowed_length", "dry_penalty_last_n", "dry_sequence_breakers"),
    *("samplers", "grammar_triggers"),
}

_WARNED_UNLESS: dict[str, list[object]] = {
    # The answer is still a fair sample without these.
    **{name: [0] for name in ("xtc_probability", "dynatemp_range", "dry_multiplier", "top_a")},
    **{name: [1] for name in ("typical_p", "tfs_z", "length_penalty")},
    **{name: [0, -1] for name in ("top_n_sigma", "adaptive_target", "t_max_predict_ms")},
    **{name: [False] for name in ("use_beam_search", "watermarking")},
    **{name: [{}] for name in ("repetition_detection", "vllm_xargs")},
    "n_indent": [0],
    "truncate_prompt_tokens": [-1],
    "skip_special_tokens": [True],
    "web_search_options": [],
    # The reply lacks what these ask for, which the caller cannot mistake.
    **{name: [False] for name in ("return_tokens", "return_token_ids", "return_prompt_text")},
    **{name: [False] for name in ("return_weight_versions", "enable_response_messages")},
    "prompt_logprobs": [],
}
"""Fields that are ignored with a warning, each with the values that need no warning."""

_OF_ANOTHER_ROUTE = "belongs to another route, and ignoring it would change the result"
_REFUSED = {
    **dict.fromkeys(("logit_bias", "allowed_token_ids", "bad_words", "min_tokens"), UNSUPPORTED),
    **dict.fromkeys(("ignore_eos", "include_stop_str_in_output", "grammar_lazy"), UNSUPPORTED),
    **dict.fromkeys(("suffix", "prompt_embeds"), UNSUPPORTED),
    **dict.fromkeys(("generation_prompt", "lora", "moderation", "structural_tag"), UNSUPPORTED),
    **dict.fromkeys(("logprob_token_ids", "return_tokens_as_token_ids"), UNSUPPORTED),
    **dict.fromkeys(("previous_response_id", "conversation", "background"), STATEFUL),
    **dict.fromkeys(("scorer", "key", "task"), "is an option that our clients apply themselves"),
    **dict.fromkeys(("messages", "input", "instructions", "prompt", "text"), _OF_ANOTHER_ROUTE),
    "chat_template": "is not supported; the operator can give one with --chat-template",
    "previous_input_messages": "is not supported; send them in `input`",
    "stop_sequences": "is not supported; send them as `stop`",
    "post_sampling_probs": "is not supported: logprobs come from the raw model",
    **dict.fromkeys(("echo", "raw"), "is only for /v1/completions"),
    "functions": "is not supported; send them as `tools`",
    "stop_token_ids": "is not supported; give the tokens' names or text in `stop`",
    "cache_salt": "is not supported; callers with different tokens never share a cache",
}
"""Fields that would change the answer, each with the reason. Empty or false values pass."""


def take_options(body: Fields, into: Translation) -> None:
    """Takes the options that every route has."""
    into.stream, streaming = body.take("stream", bool, False), body.take_object("stream_options")
    into.stream_usage = streaming.take("include_usage", bool, False)
    streaming.finish(
        ("include_obfuscation", "continuous_usage_stats", "reasoning_summary_delivery")
    )
    into.give("best_of", body.take("best_of", int), "best_of")
    _take_caps(body, into)
    _take_logprobs(body, into)
    _take_sampling(body, into)
    _take_stops(body, into)
    _take_reasoning(body, template := body.take_object("chat_template_kwargs"), into)
    _take_template_arguments(body, template, into)
    if isinstance(body.peek("checks"), str):
        into.names["checks[0]"] = "checks"
    if not isinstance(body.peek("model"), str):  # A server with one model takes any value.
        body.take("model")
    for name in OPTIONS:
        into.give(name, body.take(name), name)
    for theirs, ours in _SYNONYMS.items():
        into.give(ours, _unless_empty(body.take(theirs)), theirs)
    _take_choices(body, "guided_choice", into)
    _take_grammar(body, "grammar", into)
    _take_grammar(body, "guided_grammar", into)
    _take_structured_outputs(body.take_object("structured_outputs"), into)
    take_format(body.take_object("response_format"), into)


def drop_idle_sampling(translation: Translation) -> None:
    """Drops options that others make pointless. gRPC refuses them, but HTTP clients send all."""
    options = translation.options
    if str(options.get("method")).lower() == "exhaustive":
        translation.drop("stop", *(() if options.get("reasoning") else _SAMPLING))
    if options.get("temperature") == 0:
        translation.drop("mirostat")
    if "mirostat" in options:
        translation.drop(*_TRUNCATIONS)
    if given := [name for name in _SAMPLING if name in options]:
        translation.names["sampling"] = translation.names.get(given[0], given[0])


def take_format(format: Fields, into: Translation) -> None:
    """Takes a response format. A chat nests the schema; Responses and llama-server do not."""
    kind = format.take("type", str)
    named = format.take_object("json_schema") if "json_schema" in format else format
    schema, meaning = named.take("schema", dict), named.take("description", str)
    if kind not in ("json_schema", "json_object", "text", None):
        problem = f"has the type {shorten(kind)!r}; it must be text, json_object or json_schema"
        raise InvalidRequest(format.path, problem)
    if kind == "text" and schema is not None:
        raise InvalidRequest(format.path, "has a schema, so its type must be json_schema")
    for each in (named, format):
        each.finish(("name", "strict"), lacks_schema=schema is None)
    if kind == "json_schema" and schema is None and named is format:
        raise InvalidRequest(format.path, "has the type json_schema, and no schema")
    if schema is not None:
        described = {"description": meaning} | schema if meaning else schema
        into.give("schema", described, named.at("schema"))
    elif kind in ("json_schema", "json_object") and "schema" not in into.options:
        into.give("schema", {"type": "object"}, format.path)


def _take_structured_outputs(outputs: Fields, into: Translation) -> None:
    for theirs, ours in {"json": "schema", "regex": "regex"}.items():
        into.give(ours, _unless_empty(outputs.take(theirs)), outputs.at(theirs))
    _take_choices(outputs, "choice", into)
    _take_grammar(outputs, "grammar", into)
    if outputs.take("json_object", bool) and "schema" not in into.options:
        into.give("schema", {"type": "object"}, outputs.at("json_object"))
    outputs.refuse({"structural_tag": UNSUPPORTED})
    harmless = ("disable_fallback", "disable_any_whitespace", "disable_additional_properties")
    outputs.finish((*harmless, "whitespace_pattern"))


def _unless_empty(value: object) -> object:
    """Some clients send an empty format when they have none."""
    return None if value in ("", []) else value


def _take_choices(fields: Fields, name: str, into: Translation) -> None:
    """vLLM lets an option be listed twice."""
    options = _unless_empty(fields.take(name))
    if isinstance(options, list) and all(isinstance(each, str) for each in options):
        options = [*dict.fromkeys(options)]
    into.give("choices", options, fields.at(name))


def _take_grammar(fields: Fields, name: str, into: Translation) -> None:
    """One field may hold GBNF or Lark. As in vLLM, Lark with no `start` uses its first rule."""
    if not (grammar := fields.take(name, str)):
        return
    is_lark = _STARTS_AS_LARK.match(grammar)
    if is_lark and (rules := _LARK_RULE.findall(grammar)) and "start" not in rules:
        grammar += f"\nstart: {rules[0]}"
    into.give("lark" if is_lark else "gbnf", grammar, fields.at(name))


def _take_caps(body: Fields, into: Translation) -> None:
    """Takes the lowest of the caps on the answer's length. -1 asks for no cap."""
    given = {name: body.take(name, int) for name in _CAPS}
    if caps := {name: cap for name, cap in given.items() if cap not in (None, -1)}:
        name = min(caps, key=lambda name: (caps[name], not _CAPS[name]))
        into.give("max_tokens", caps[name], name)
        into.counts_reasoning = _CAPS[name]
    elif -1 in given.values():
        into.options["max_tokens"] = None  # The operator's default then does not apply.


def _take_logprobs(body: Fields, into: Translation) -> None:
    """`logprobs` is a switch in a chat and a count elsewhere, and clients mix the two up."""
    switch = body.take("logprobs") if isinstance(body.peek("logprobs"), bool) else None
    count = body.take("logprobs", int)
    counts = {name: body.take(name, int) for name in ("top_logprobs", "n_probs")}
    if switch is False:
        return
    for name, likeliest in (counts | {"logprobs": count}).items():
        into.give("top_logprobs", likeliest or None, name)
    if switch or count is not None or "top_logprobs" in into.options:
        into.give("token_logprobs", True, "logprobs")


def _take_sampling(body: Fields, into: Translation) -> None:
    """Takes the values that other servers give a special meaning, such as a `top_k` of -1."""
    if type(seed := body.peek("seed")) is int and -(2**63) <= seed < 2**64:
        into.give("seed", None if body.take("seed") == -1 else seed % 2**32, "seed")
    if type(temperature := body.peek("temperature")) in (int, float) and temperature < 0:
        body.take("temperature")
        into.give("temperature", 0, "temperature")  # As in llama-server.
    if type(top_k := body.peek("top_k")) in (int, float) and not 0 <= top_k < 2**31:
        body.take("top_k")
    if type(top_p := body.peek("top_p")) in (int, float) and top_p == 0:
        body.take("top_p")
        body.take("top_k")
        into.give("top_k", 1, "top_p")  # The likeliest token always stays.
    settings = {name: body.take(f"mirostat_{name}") for name in ("tau", "eta")}
    if body.peek("mirostat") in (0, 1, 2):  # In llama-server, 0 is off and 1 or 2 is a version.
        if (version := body.take("mirostat")) == 1:
            body.warn("mirostat", "is 1, and this server only has version 2")
        elif version == 2:
            into.give("mirostat", settings, "mirostat")
            into.names |= {f"mirostat.{name}": f"mirostat_{name}" for name in settings}


def _take_stops(body: Fields, into: Translation) -> None:
    """Takes the stop strings, and drops those that are empty."""
    match stops := body.take("stop"):
        case str():
            kept = {"stop": stops} if stops else {}
        case list():
            kept = {f"stop[{at}]": stop for at, stop in enumerate(stops) if stop not in ("", None)}
        case _:
            into.give("stop", stops, "stop")
            return
    into.give("stop", list(kept.values()) or None, "stop")
    into.names |= {f"stop[{place}]": field for place, field in enumerate(kept)}


def _take_reasoning(body: Fields, template: Fields, into: Translation) -> None:
    """Takes every way to ask for reasoning. A budget beats an effort, which beats a switch."""
    own = None if isinstance(body.peek("reasoning"), dict) else body.take("reasoning")
    settings = body.take_object("reasoning")
    asked: dict[str, object] = {}
    for name in ("summary", "generate_summary"):
        asked[settings.at(name)] = settings.take(name, str, "none") != "none" or None
    switches = (template, "thinking"), (template, "enable_thinking"), (settings, "enabled")
    for fields, name in switches:
        asked[fields.at(name)] = fields.take(name, bool)
    efforts = (template, "reasoning_effort"), (body, "reasoning_effort"), (settings, "effort")
    by_effort = {fields.at(name): _take_effort(fields, name) for fields, name in efforts}
    asked |= by_effort
    for fields, name in (*((body, name) for name in _BUDGETS), (settings, "max_tokens")):
        budget = fields.take(name, int, -1)
        asked[fields.at(name)] = None if budget == -1 else budget or False
    asked["reasoning"] = own
    if given := [field for field, value in asked.items() if value is not None]:
        if by_effort.get(field := given[-1]) and body.peek("continue_final_message") is True:
            body.warn(field, "has no effect on an answer that has begun")
            asked[field] = False
        into.give("reasoning", asked[field], field)
    settings.finish(("context", "mode", "experimental", "exclude"))


def _take_template_arguments(body: Fields, template: Fields, into: Translation) -> None:
    """Takes what is left of `chat_template_kwargs`. vLLM also has `documents` beside it."""
    arguments, field = template.take_rest(), template.path
    if documents := body.take("documents"):
        field = field if arguments else "documents"
        arguments = {"documents": documents} | arguments
    if into.options.get("raw") and all(each is True or not each for each in arguments.values()):
        for name in arguments:  # Clients send their switches on every route.
            body.warn(template.at(name), "has no effect on a raw prompt")
    else:
        into.give("template_arguments", arguments or None, field)


def _take_effort(fields: Fields, name: str) -> int | None:
    """Returns a level's budget. An unknown level only warns, since providers keep adding them."""
    if (given := fields.take(name)) is None:
        return None
    if (effort := str(given)) not in _EFFORTS:
        fields.warn(fields.at(name), f"is {shorten(effort)!r}, not one of {', '.join(_EFFORTS)}")
        return None
    return _EFFORTS[effort] or False


def finish_body(body: Fields) -> None:
    """Ignores or refuses the fields that are left once every option has been taken."""
    body.refuse(_REFUSED)
    if body.take("function_call", default="auto") not in ("none", "auto"):
        raise InvalidRequest("function_call", "is not supported; use `tool_choice`")
    if any(each != "text" for each in body.take("modalities", list, [])):
        raise InvalidRequest("modalities", "may only hold text")
    for name, idle in _WARNED_UNLESS.items():
        if body.take(name) not in (None, *idle):
            body.warn(name, "is not supported")
    body.finish(_HARMLESS)
