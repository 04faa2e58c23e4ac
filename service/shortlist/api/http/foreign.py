"""The top-level fields of OpenAI, vLLM, llama-server and Codex that we have no option for."""

from shortlist.api.http.fields import UNSUPPORTED, Fields
from shortlist.errors import InvalidRequest

NEEDS_STATE = "needs stored state, and this server keeps none"
INSTEAD_OF_STATE = "send the whole conversation, as frameworks do when `store` is false"

_HARMLESS = {
    # Who asks, and for what account.
    *("model", "user", "metadata", "client_metadata", "safety_identifier", "access_programs"),
    *("request_id", "session_id", "store", "storage_routing"),
    # Speed and caching.
    *("service_tier", "priority", "prediction", "background_options", "id_slot", "cache_prompt"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "n_cache_reuse"),
    *("kv_transfer_params", "ec_transfer_params", "backend_sampling", "guided_decoding_backend"),
    *(f"speculative.{name}" for name in ("n_max", "n_min", "p_min", "type", "ngram_min_hits")),
    *("speculative.ngram_size_n", "speculative.ngram_size_m"),
    # How to shorten a prompt that does not fit. Here it is refused, so nothing is lost unseen.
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
"""Each with the values at which it does nothing anyway."""

_STATEFUL = f"{NEEDS_STATE}; {INSTEAD_OF_STATE}"
_OF_ANOTHER_ROUTE = "belongs to another route, and ignoring it would change the result"
_REFUSED = {
    **dict.fromkeys(("logit_bias", "allowed_token_ids", "bad_words", "min_tokens"), UNSUPPORTED),
    **dict.fromkeys(("ignore_eos", "include_stop_str_in_output", "grammar_lazy"), UNSUPPORTED),
    **dict.fromkeys(("suffix", "documents", "chat_template", "prompt_embeds"), UNSUPPORTED),
    **dict.fromkeys(("generation_prompt", "lora", "moderation", "structural_tag"), UNSUPPORTED),
    **dict.fromkeys(("logprob_token_ids", "return_tokens_as_token_ids"), UNSUPPORTED),
    **dict.fromkeys(("previous_response_id", "conversation", "background"), _STATEFUL),
    **dict.fromkeys(("scorer", "task"), "is an option of our clients, which apply it themselves"),
    **dict.fromkeys(("messages", "input", "instructions", "prompt", "text"), _OF_ANOTHER_ROUTE),
    "previous_input_messages": "is not supported; send them in `input`",
    "stop_sequences": "is not supported; send them as `stop`",
    "post_sampling_probs": "is not supported: logprobs come from the raw model",
    **dict.fromkeys(("echo", "raw"), "is only for /v1/completions"),
    "functions": "is not supported; send them as `tools`",
    "stop_token_ids": "is not supported; give the tokens' names or text in `stop`",
    "cache_salt": "is not supported; callers with different tokens never share a cache",
}
"""Unless they are empty or off. The answer would not be what was asked for."""


def finish_body(body: Fields) -> None:
    """Settles what is left of a body, once all that we have an option for is taken."""
    body.refuse(_REFUSED)
    if body.take("function_call", default="auto") not in ("none", "auto"):
        raise InvalidRequest("function_call", "is not supported; use `tool_choice`")
    if any(each != "text" for each in body.take("modalities", list, [])):
        raise InvalidRequest("modalities", "may only hold text")
    for name, idle in _WARNED_UNLESS.items():
        if body.take(name) not in (None, *idle):
            body.warn(name, "is not supported")
    body.finish(_HARMLESS)
