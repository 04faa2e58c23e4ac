"""Small chat templates, each with the habits of one real family's."""

from tests.support.scripted import MARK

LIKE_SMOLLM3 = (
    r"""
{%- set system = messages[0].content if messages[0].role == "system" else "" -%}
{%- set thinks = "/think" in system or (enable_thinking and "/no_think" not in system) -%}
{%- set system = system.replace("/no_think", "").replace("/think", "") -%}
{%- if "/system_override" in system -%}
  {{ system.replace("/system_override", "") }}
{%- else -%}
  {{ "Today: " ~ strftime_now("%d %B %Y") ~ "\nThinking: " ~ thinks ~ "\n" }}
  {{- system or ("Think in <think> and </think>." if thinks else "You are Smol.") }}
  {%- if tools -%}
    {{ "\nTools: " ~ tools | string ~ "\nCall them like this:\n<tool_call>\n" }}
    {{- '{"name": <name>, "arguments": <object>}\n</tool_call>' }}
  {%- endif -%}
{%- endif -%}
{%- for m in messages if m.role != "system" -%}
  {{ "\n" ~ m.role ~ ": " ~ m.content }}
{%- endfor -%}
{{ "\nassistant: " if add_generation_prompt }}"""
    + MARK
)
"""Tells its tool notation only in words, and obeys commands in a system message."""

LIKE_GRANITE = (
    r"""
{%- if messages[0].role == "system" -%}
  {{ messages[0].content }}
{%- else -%}
  {{ "It is " ~ date_string ~ "." }}
  {{- " To use a tool, respond with <|tool_call|> followed by a JSON list." if tools }}
  {{- " Cite them." if documents and "citations" in controls }}
{%- endif -%}
{{ "\ntools: " ~ tools | tojson if tools }}
{%- for document in documents -%}
  {{ "\ndocument: " ~ document["text"] }}
{%- endfor -%}
{%- for m in messages if m.role != "system" -%}
  {{ "\n" ~ m.role ~ ": " ~ m.content }}
{%- endfor -%}
{{ "\nassistant: " if add_generation_prompt }}"""
    + MARK
)
"""Takes documents, and asks for a marker that the model spells in another way."""
