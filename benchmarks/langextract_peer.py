"""Runs LangExtract at its defaults, in its own environment. The job and the outcome are JSON."""

import json
import sys
from typing import Any

import langextract as lx
from langextract.core.exceptions import InferenceRuntimeError
from langextract.core.types import ScoredOutput
from langextract.providers.openai import OpenAILanguageModel

_ask = OpenAILanguageModel._process_single_prompt


def _forgiving(*call: object) -> Any:
    """If the model loops on one chunk, LangExtract loses the document. Here it loses the chunk."""
    try:
        return _ask(*call)
    except InferenceRuntimeError as error:
        if "cut off" not in str(error):
            raise
        return ScoredOutput(score=1.0, output='{"extractions": []}')


def _example(text: str, mentions: list[tuple[int, int, str]]) -> Any:
    found = [lx.data.Extraction(field, text[start:end]) for start, end, field in mentions]
    return lx.data.ExampleData(text, found)


def _mentions(job: dict[str, Any], text: str) -> list[tuple[int, int, str]]:
    server = {"base_url": job["url"], "api_key": "none"}
    document = lx.extract(
        text,
        prompt_description=job["instructions"],
        examples=[_example(*each) for each in job["examples"]],
        config=lx.factory.ModelConfig("any", "OpenAILanguageModel", server),
        show_progress=False,
    )
    placed = (each for each in document.extractions if each.char_interval)
    return [
        (e.char_interval.start_pos, e.char_interval.end_pos, e.extraction_class) for e in placed
    ]


def main() -> None:
    OpenAILanguageModel._process_single_prompt = _forgiving
    job = json.load(sys.stdin)
    print(json.dumps([_mentions(job, text) for text in job["documents"]]))


if __name__ == "__main__":
    main()
