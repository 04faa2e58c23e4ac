"""Turns a raw prompt or a conversation into tokens."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date

from shortlist.errors import InvalidRequest, SetupError, TemplateFailed, shorten
from shortlist.model.vocabulary import Vocabulary
from shortlist.prompt.derive import derive_format, derive_tool_format
from shortlist.prompt.escaping import Escaper, MarkedText, Tokenized
from shortlist.prompt.format import Mode, Switch
from shortlist.prompt.jinja import ChatTemplate, Layout
from shortlist.prompt.turns import Turn, turns_of, with_system_turns
from shortlist.request import Message


class ChatRenderer:
    def __init__(
        self,
        vocabulary: Vocabulary,
        template: str | Layout | None,
        template_tokens: Mapping[str, str],
        today: date,
    ) -> None:
        """Raises SetupError if the template would never show the model a question."""
        self.vocabulary = vocabulary
        self._template = ChatTemplate(template, template_tokens, today)
        _require_a_place_for_questions(self._template)
        self.format = derive_format(self._template)
        written = "".join([self._template.source, *template_tokens.values()])
        self.escaper = Escaper(vocabulary, written)
        ends = [s for s, token in self.escaper.specials.items() if token in vocabulary.end_tokens]
        ends.append(template_tokens.get("eos_token", ""))
        self.tool_format = derive_tool_format(self._template, self.format, ends)

    def mode(self, *, reasoning: bool) -> Mode:
        return self.format.reasoning if reasoning else self.format.direct

    def render(
        self,
        prompt: str | Sequence[Message],
        *,
        reasoning: bool = False,
        continues: bool = False,
        functions: Sequence[Turn] | None = None,
    ) -> str | MarkedText:
        """The prompt, up to where the reasoning or the answer starts. A raw one stays a string.

        With `continues`, the last message is the start of the answer. `functions` are for the
        template to list; unless they are None, the answer may be a call. Raises InvalidRequest.
        """
        if isinstance(prompt, str):
            markers = self.format.markers
            return prompt + markers.opener if reasoning and not markers.is_open(prompt) else prompt
        begun = self.escaper.marked(prompt[-1].content) if continues else ""
        messages = [self._as_history(message) for message in prompt[: -1 if continues else None]]
        mode = self.mode(reasoning=reasoning)
        turns = _switched(turns_of(messages, self.tool_format, self.escaper), mode.switch)
        variables = {**mode.switch.variables, "add_generation_prompt": True}
        if functions and self.tool_format.lists_tools:
            variables["tools"] = self.escaper.marked_json(list(functions))
        turns = with_system_turns(turns, self.format.system_turns)
        text = self._template.render(turns, variables)
        if roles := self._template.left_out(turns, variables, text):
            problem = f"the model's chat template leaves out a message with the role {roles[0]}"
            raise TemplateFailed("chat", f"{problem}, so the model would not see it")
        lead = mode.lead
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


def _require_a_place_for_questions(template: ChatTemplate) -> None:
    """A model with no template, or with one that fails, refuses chats and serves raw prompts."""
    with suppress(InvalidRequest):
        if template.left_out([{"role": "user", "content": "Hi"}], {"add_generation_prompt": True}):
            raise SetupError(
                f"the model's chat template, {shorten(template.source)!r}, leaves out the user's "
                "message, and is not the name of a format that llama.cpp knows. Give the file the "
                "right one with: gguf-new-metadata --chat-template TEMPLATE OLD.gguf NEW.gguf"
            )


def _switched(turns: Sequence[Turn], switch: Switch) -> list[Turn]:
    first, *rest = turns
    content = first["content"]
    if switch.instruction and first["role"] == "system":
        content = _joined(content, switch.instruction)
    return [first | {"content": content + switch.command}, *rest]


def _joined(system: str, instructions: str) -> str:
    return f"{system}\n\n{instructions}".lstrip("\n")
