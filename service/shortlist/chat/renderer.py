"""Turns a raw prompt or a conversation into tokens."""

from collections.abc import Mapping, Sequence
from datetime import date

from shortlist.chat.derive import derive_format
from shortlist.chat.escaping import Escaper, MarkedText, Tokenized
from shortlist.chat.format import Mode, Switch, SystemTurns
from shortlist.chat.jinja import ChatTemplate
from shortlist.model.vocabulary import Vocabulary
from shortlist.types.request import Message


class ChatRenderer:
    def __init__(
        self,
        vocabulary: Vocabulary,
        template: str | None,
        template_tokens: Mapping[str, str],
        today: date,
    ) -> None:
        self.vocabulary = vocabulary
        self._template = ChatTemplate(template, template_tokens, today)
        self.format = derive_format(self._template)
        self.escaper = Escaper(vocabulary, "".join([template or "", *template_tokens.values()]))

    def mode(self, *, reasoning: bool) -> Mode:
        return self.format.reasoning if reasoning else self.format.direct

    def render(
        self, prompt: str | Sequence[Message], *, reasoning: bool = False, continues: bool = False
    ) -> str | MarkedText:
        """Up to the first token of the reasoning or the answer. A raw prompt stays a string.

        With `continues`, the last message is the start of the answer. Raises InvalidRequest.
        """
        if isinstance(prompt, str):
            markers = self.format.markers
            return prompt + markers.opener if reasoning and not markers.is_open(prompt) else prompt
        begun = self.escaper.marked(prompt[-1].content) if continues else ""
        messages = [self._escaped(message) for message in prompt[: -1 if continues else None]]
        mode = self.mode(reasoning=reasoning)
        messages = _with_system_turns(_switched(messages, mode.switch), self.format.system_turns)
        text = self._template.render(
            [{"role": m.role, "content": m.content} for m in messages],
            {**mode.switch.variables, "add_generation_prompt": True},
        )
        return MarkedText(self._without_a_second_space(text + mode.lead) + begun)

    def tokenize(self, text: str | MarkedText) -> Tokenized:
        """Raises RefusedText."""
        if isinstance(text, MarkedText):
            tokens, questions = self.escaper.tokenize(text)
        else:
            tokens, questions = self.vocabulary.tokenize(text, parse_control=True), []
        if (bos := self.vocabulary.bos) is None or tokens[:1] == [bos]:
            return Tokenized(tokens, questions)
        return Tokenized([bos, *tokens], [place + 1 for place in questions])

    def _escaped(self, message: Message) -> Message:
        text, closer = message.content, self.format.markers.closer
        if message.role == "assistant" and self.format.forgets_reasoning and closer in text:
            text = text.rpartition(closer)[2].lstrip("\n")  # Marked, it would be hidden from that.
        return Message(message.role, self.escaper.marked(text, is_question=message.role == "user"))

    def _without_a_second_space(self, text: str) -> str:
        """Mistral's templates put one after `[/INST]`, where SentencePiece puts its own."""
        has_one = text.endswith(" ") and text[:-1].endswith(tuple(self.escaper.specials))
        return text[:-1] if has_one and self.vocabulary.space_prefix is not None else text


def with_instructions(messages: Sequence[Message], text: str) -> tuple[Message, ...]:
    """They end the system turn, so the prefix cache keeps them."""
    first, *rest = messages
    if first.role == "system":
        return (Message("system", f"{first.content}\n\n{text}".lstrip("\n")), *rest)
    return (Message("system", text), *messages)


def _switched(messages: Sequence[Message], switch: Switch) -> Sequence[Message]:
    if switch.instruction and messages[0].role == "system":
        messages = with_instructions(messages, switch.instruction)
    first, *rest = messages
    return [Message(first.role, first.content + switch.command), *rest]


def _with_system_turns(messages: Sequence[Message], turns: SystemTurns) -> list[Message]:
    """A system message that the template has no place for joins the user's turn beside it."""
    if turns is SystemTurns.ANYWHERE:
        return list(messages)
    kept: list[Message] = []
    has_place = turns is SystemTurns.FIRST and any(m.role == "user" for m in messages)
    previous = ""
    for message in messages:
        has_place &= message.role == "system"
        role = "user" if message.role == "system" and not has_place else message.role
        texts = [message.content]
        if kept and kept[-1].role == role and "system" in (previous, message.role):
            texts.insert(0, kept.pop().content)
        kept.append(Message(role, "\n\n".join(filter(None, texts))))
        previous = message.role
    return kept
