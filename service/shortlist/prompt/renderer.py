"""Turns a raw prompt or a conversation into tokens."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from shortlist.errors import InvalidRequest, SetupError, TemplateFailed, shorten
from shortlist.model.vocabulary import Vocabulary
from shortlist.prompt.derive import derive_format, derive_tool_format
from shortlist.prompt.escaping import Escaper, MarkedText, Tokenized
from shortlist.prompt.format import PLAIN_MARKERS, Mode, Switch, SystemTurns
from shortlist.prompt.jinja import ChatTemplate, Layout
from shortlist.prompt.turns import Turn, turns_of, with_system_turns
from shortlist.prompt.variables import Arguments, Variables, date_variables
from shortlist.request import Message

_DEFAULT_SYSTEM = "\ud803"
"""Holds the place of the template's own system message. No request can contain this surrogate."""
_REMEDIES = {"/think": "set `reasoning`", "/no_think": "leave out `reasoning`"}
_QUESTION = {"role": "user", "content": "Hi"}
_ANY_DATE = date_variables("2026-01-01")
"""The date in the sample chats that we render to learn a template's format. No model sees it."""


class ChatRenderer:
    def __init__(
        self, vocabulary: Vocabulary, template: str | Layout | None, tokens: Mapping[str, str]
    ) -> None:
        """`tokens` has the spellings that templates refer to, such as `bos_token`.

        Raises SetupError if the template would never show the model a question.
        """
        self.vocabulary = vocabulary
        self._template = ChatTemplate(template, {**tokens, **_ANY_DATE})
        self.states_date = not self._template.reads.isdisjoint(_ANY_DATE)
        _require_a_place_for_questions(self._template)
        self.format = derive_format(self._template)
        written = "".join([self._template.source, *tokens.values()])
        self.escaper = Escaper(vocabulary, written)
        ends = [s for s, token in self.escaper.specials.items() if token in vocabulary.end_tokens]
        ends.append(tokens.get("eos_token", ""))
        self.tool_format = derive_tool_format(self._template, self.format, ends)

    def mode(self, *, reasoning: bool) -> Mode:
        return self.format.reasoning if reasoning else self.format.direct

    def arguments(self, text: str, *, reasoning: bool) -> Arguments:
        """Reads a request's `template_arguments`. Raises InvalidRequest."""
        return Arguments(text, self._template, self.mode(reasoning=reasoning).switch, self.escaper)

    def idle_commands(self, messages: Sequence[Message], *, reasoning: bool) -> Iterator[str]:
        """Warns of each command, such as `/think`, that a caller may expect to be obeyed."""
        if not self.format.reasoning.switch.is_on:
            return
        asking = [each.content for each in messages if each.role == "user"][-1:]
        text = "\n".join([*(each.content for each in messages if each.role == "system"), *asking])
        for command in self.escaper.commands:
            is_as_asked = command == ("/think" if reasoning else "/no_think")
            if not is_as_asked and re.search(rf"(?<!\S){command}\b", text):
                remedy = _REMEDIES.get(command, "serve with another --chat-template")
                yield f"{command} in a message is plain text, and switches nothing; {remedy}"

    def render(
        self,
        prompt: str | Sequence[Message],
        *,
        reasoning: bool = False,
        continues: bool = False,
        functions: Sequence[Turn] | None = None,
        instructions: str = "",
        instructions_lead: bool = False,
        variables: Variables | None = None,
    ) -> str | MarkedText:
        """The prompt, up to where the reasoning or the answer starts. A raw one stays a string.

        With `continues`, the last message is the start of the answer. `functions` are for the
        template to list; unless they are None, the answer may be a call. `instructions` follow the
        system message. The template's default one is kept too, after them if `instructions_lead`.
        Raises InvalidRequest.
        """
        if isinstance(prompt, str):
            markers = self.format.markers
            return prompt + markers.opener if reasoning and not markers.is_open(prompt) else prompt
        begun = self.escaper.marked(prompt[-1].content) if continues else ""
        messages = [self._as_history(message) for message in prompt[: -1 if continues else None]]
        mode = self.mode(reasoning=reasoning)
        variables = {**mode.switch.variables, **(variables or {}), "add_generation_prompt": True}
        if functions and self.tool_format.lists_tools:
            variables[self._template.tools_variable] = self.escaper.marked_json(list(functions))
        default = ""
        if instructions:
            is_ours_alone = messages[0].role != "system"
            default = self._default_system(variables, mode.switch) if is_ours_alone else ""
            messages = list(with_instructions(messages, instructions))
        turns = self._turns(messages, reasoning=reasoning)
        turns[0]["content"] = _opening(
            turns[0], mode.switch, has_default=bool(default), instructions_lead=instructions_lead
        )
        text, lead = self._laid_out(turns, variables).replace(_DEFAULT_SYSTEM, default), mode.lead
        if functions is not None and not reasoning:
            lead = lead.removesuffix(self.tool_format.syntax.text_lead)
        return MarkedText.rendered(self._without_a_second_space(text + lead) + begun)

    def tokenize(self, text: str | MarkedText) -> Tokenized:
        """Raises RefusedText."""
        if isinstance(text, MarkedText):
            tokens, questions = self.escaper.tokenize(text)
        else:
            tokens, questions = self.vocabulary.tokenize(text, parse_control=True), []
        if (bos := self.vocabulary.bos) is None or tokens[:1] == [bos]:
            return Tokenized(tokens, questions)
        return Tokenized([bos, *tokens], [place + 1 for place in questions])

    def _turns(self, messages: Sequence[Message], *, reasoning: bool) -> list[Turn]:
        format = self.format
        is_inline = reasoning and not (format.renders_reasoning or format.markers is PLAIN_MARKERS)
        inline = format.markers if is_inline else None
        return turns_of(messages, self.tool_format, self.escaper, inline)

    def _laid_out(self, turns: Sequence[Turn], variables: Variables) -> str:
        """Mistral Nemo's template has a place for a system message only until a tool is called."""
        for places in (self.format.system_turns, SystemTurns.NOWHERE):
            placed = with_system_turns(turns, places)
            text = self._template.render(placed, variables)
            if not (roles := self._template.left_out(placed, variables, text)):
                return text
            if "system" not in roles:
                break
        problem = f"the model's chat template leaves out a message with the role {roles[0]}"
        raise TemplateFailed("chat", f"{problem}, so the model would not see it")

    def _default_system(self, variables: Variables, switch: Switch) -> str:
        """What the template writes in the place of a system message, when a chat has none.

        The text may depend on the date and the tools. It never goes through the template again,
        which could change it: SmolLM3's would cut the `/think` out of its own `</think>`.
        """
        system = {"role": "system", "content": _DEFAULT_SYSTEM + switch.command}
        alone = _QUESTION | {"content": _QUESTION["content"] + switch.command}
        with suppress(InvalidRequest):
            replaced = self._template.render([system, _QUESTION], variables)
            before, has_place, after = replaced.partition(_DEFAULT_SYSTEM)
            usual = self._template.render([alone], variables)
            if has_place and usual.startswith(before):
                return _before_ending(usual.removeprefix(before), after).strip()
        return ""

    def _as_history(self, message: Message) -> Message:
        """Drops an earlier answer's reasoning, which the template cannot find after escaping."""
        text, closer = message.content, self.format.markers.closer
        if message.role == "assistant" and self.format.forgets_reasoning and closer in text:
            return replace(message, content=text.rpartition(closer)[2].lstrip("\n"))
        return message

    def _without_a_second_space(self, text: str) -> str:
        """Mistral's templates put a space after `[/INST]`, where SentencePiece adds its own."""
        has_one = text.endswith(" ") and text[:-1].endswith(tuple(self.escaper.specials))
        return text[:-1] if has_one and self.vocabulary.space_prefix is not None else text


def with_instructions(messages: Sequence[Message], text: str) -> tuple[Message, ...]:
    """Appends instructions to the system message, where the prefix cache can keep them."""
    first, *rest = messages
    if first.role == "system":
        return (replace(first, content=_joined(first.content, text)), *rest)
    return (Message("system", text), *messages)


def _opening(first: Turn, switch: Switch, *, has_default: bool, instructions_lead: bool) -> str:
    """The first turn's text, with a place for the default system message, and with the switch."""
    text: str = first["content"]
    if has_default:
        parts = (text, _DEFAULT_SYSTEM) if instructions_lead else (_DEFAULT_SYSTEM, text)
        text = _joined(*parts)
    elif switch.instruction and first["role"] == "system":
        text = _joined(text, switch.instruction)
    return text + switch.command


def _require_a_place_for_questions(template: ChatTemplate) -> None:
    """A model with no template, or with one that fails, refuses chats and serves raw prompts."""
    with suppress(InvalidRequest):
        if template.left_out([_QUESTION], {"add_generation_prompt": True}):
            raise SetupError(
                f"the model's chat template, {shorten(template.source)!r}, leaves out the user's "
                "message, and is not the name of a format that llama.cpp knows. Give the right one "
                "with --chat-template"
            )


def _before_ending(text: str, ending: str) -> str:
    """The text without its ending, which may be spaced otherwise. Empty if it has another."""
    letters, of_ending = ("".join(each.split()) for each in (text, ending))
    start = re.match(rf"(?:\s*+\S){{{max(0, len(letters) - len(of_ending))}}}", text)
    return start[0] if start and letters.endswith(of_ending) else ""


def _joined(system: str, instructions: str) -> str:
    return f"{system}\n\n{instructions}".lstrip("\n")
