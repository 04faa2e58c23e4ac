"""A good value for each flat option."""

SLOTS = {
    "a": "integer",
    "b": {"regex": "b"},
    "c": {"choices": ["c"]},
    "d": {"text": {"stop": ["."]}},
}
GOOD = {
    **dict.fromkeys(("system", "source", "answer_path", "expression", "template"), "a"),
    **dict.fromkeys(("regex", "lark", "gbnf", "kbnf"), "a"),
    **dict.fromkeys(("raw", "token_logprobs", "prune", "distinct", "describe", "fill"), True),
    **dict.fromkeys(("n", "max_tokens", "seed", "top_logprobs", "top_k", "top", "shots"), 1),
    **dict.fromkeys(("temperature", "top_p", "min_p", "target_surprise"), 0.5),
    **dict.fromkeys(("max_similarity", "time_budget", "sample_below"), 0.5),
    **dict.fromkeys(("continue_final_message", "parallel_tool_calls", "partials"), True),
    **dict.fromkeys(("model", "judge_model", "reranker", "encoder"), "a"),
    "escalate": {"model": "a", "below": 0.5},
    "tools": [{"name": "a", "description": "b"}],
    "tool_choice": "auto",
    "date": "2031-01-25",
    "template_arguments": '{"a": 1}',
    "judges": {"a": "b"},
    **dict.fromkeys(("repeat_penalty", "presence_penalty", "frequency_penalty"), 0.5),
    **{name: ["a"] for name in ("stop", "checks", "choices")},
    "mirostat": {"tau": 4.0, "eta": 0.1},
    "reasoning": {"max_tokens": 3},
    "method": "vote",
    "slots": SLOTS,
    "examples": [{"input": "a", "output": "b"}],
    "ranker": {"version": 1, "model": "a", "weights": {"a": 0.5}},
    "prompt": [{"role": "user", "content": "Go"}],
}
AS_OPENAI_WRITES = [
    {"role": "developer", "content": [{"type": "text", "text": "Be brief"}]},
    {
        "role": "user",
        "content": [{"type": "text", "text": "a"}, {"type": "input_text", "text": "b"}],
    },
    {"role": "assistant", "content": None, "refusal": "No", "annotations": [], "audio": None},
    {"role": "assistant", "content": "Yes", "refusal": None, "function_call": None},
    {"role": "assistant", "content": "So", "reasoning_content": "Hm", "reasoning": None},
]


def needed_by(name):
    return {"template": "{a}"} if name in ("slots", "describe") else {}
