"""Finds a model's chat format by having its template render a few short conversations."""

import re
from dataclasses import replace
from os.path import commonprefix

from shortlist.errors import InvalidRequest
from shortlist.prompt.format import (
    MENTIONED_MARKERS,
    PLAIN_MARKERS,
    SWITCHES,
    ChatFormat,
    Markers,
    Mode,
    Switch,
    SystemTurns,
)
from shortlist.prompt.jinja import ChatTemplate

_Turn = dict[str, str]

# Each is half a surrogate pair, which no template holds.
_QUESTION, _THOUGHT, _ANSWER, _RULE, _OTHER_RULE = map(chr, range(0xDC00, 0xDC05))
_USER = {"role": "user", "content": _QUESTION}
_REPLY = {"role": "assistant", "content": _ANSWER}
_REASONED_REPLY = _REPLY | dict.fromkeys(("reasoning_content", "reasoning", "thinking"), _THOUGHT)
_SYSTEM, _OTHER_SYSTEM = ({"role": "system", "content": rule} for rule in (_RULE, _OTHER_RULE))

_FIRST_TAG = re.compile(r"(\s*)(<[^<>]+>|\[[^][]+\])(.*)", re.DOTALL)
_LAST_OPENER = re.compile(r"<[^<]*think(?!.*think).*", re.DOTALL | re.IGNORECASE)


class _Probe:
    """A template with its switch set. What it cannot render comes out empty."""

    def __init__(self, template: ChatTemplate, switch: Switch) -> None:
        self.switch = switch
        self._template = template
        self.header = self.prompt(_USER).rpartition(_QUESTION)[2]
        """All of a prompt that follows the user's text."""

    def prompt(self, first: _Turn, *rest: _Turn, is_open: bool = True) -> str:
        turns = [first | {"content": first["content"] + self.switch.command}, *rest]
        variables = {**self.switch.variables, "add_generation_prompt": is_open}
        try:
            return self._template.render(turns, variables)
        except InvalidRequest:
            return ""

    def after_question(self, reply: _Turn) -> str:
        return self.prompt(_USER, reply, is_open=False).rpartition(_QUESTION)[2]

    def lead(self, reply: _Turn, text: str) -> str | None:
        """What stands between the prompt and a text of the reply, if one leads to the other."""
        before, found, _ = self.after_question(reply).partition(text)
        if not (found and before.startswith(self.header)):
            return None
        lead = before.removeprefix(self.header)
        return "" if lead == self.header else lead  # llama.cpp's hunyuan-dense writes it twice.

    def history(self, reply: _Turn) -> str:
        """What follows the first question when the reply is an earlier turn."""
        return self.prompt(_USER, reply, _USER).partition(_QUESTION)[2]

    def ending(self, reply: _Turn) -> str:
        tag = _FIRST_TAG.match(self.after_question(reply).partition(_ANSWER)[2])
        return tag[2] if tag else ""


def derive_format(template: ChatTemplate) -> ChatFormat:
    """A template that fails gets a plain format, and fails again when a request uses it."""
    on, off = _switched(template)
    if markers := _shown_markers(on):
        lead = on.lead(_REASONED_REPLY, _THOUGHT) or ""
        reasoning = Mode(on.switch, lead, on.ending(_REASONED_REPLY))
        thinks_unasked = on is off
    elif markers := _mentioned_markers(template):
        lead = "" if markers.is_open(on.header) else markers.opener
        reasoning = Mode(on.switch, lead, markers.ending or on.ending(_REPLY))
        thinks_unasked = markers.closer in off.prompt(_USER)  # Its system message tells it to.
    else:
        mode = Mode(off.switch, off.lead(_REPLY, _ANSWER) or "", off.ending(_REPLY))
        reasoning = Mode(on.switch, mode.lead.rstrip(" "), mode.ending)  # Only answers are healed.
        return ChatFormat(mode, reasoning, PLAIN_MARKERS, _system_turns(off), False)
    if on is off and _has_a_leftover_block(off, markers):
        direct = Mode(off.switch, "", off.ending(_REPLY))
    else:
        direct = _direct(off, reasoning, markers, thinks_unasked=thinks_unasked)
    return ChatFormat(direct, reasoning, markers, _system_turns(off), _forgets(off, markers))


def _switched(template: ChatTemplate) -> tuple[_Probe, _Probe]:
    """With reasoning on and off: the same probe twice, if there is no switch."""
    for name, *positions in SWITCHES:
        if name in template.source:
            on, off = (_Probe(template, switch) for switch in positions)
            if "" != on.prompt(_USER) != off.prompt(_USER) != "":
                if on.prompt(_SYSTEM, _USER) == off.prompt(_SYSTEM, _USER) != "":
                    added = _difference(on.prompt(_USER), off.prompt(_USER))
                    on.switch = replace(on.switch, instruction=added.strip())
                return on, off
    return (plain := _Probe(template, Switch())), plain


def _difference(longer: str, shorter: str) -> str:
    start = len(commonprefix([longer, shorter]))  # noqa: RUF071 - they are not paths
    return longer[start : start + len(longer) - len(shorter)]


def _shown_markers(on: _Probe) -> Markers | None:
    before, _, rest = on.after_question(_REASONED_REPLY).partition(_THOUGHT)
    if not (closing := _FIRST_TAG.fullmatch(rest.partition(_ANSWER)[0])):
        return None
    named = _LAST_OPENER.search(before)
    opener = named[0] if named else on.lead(_REASONED_REPLY, _THOUGHT) or ""
    return Markers(opener, *closing.groups())


def _mentioned_markers(template: ChatTemplate) -> Markers | None:
    return next((each for name, each in MENTIONED_MARKERS.items() if name in template.source), None)


def _has_a_leftover_block(probe: _Probe, markers: Markers) -> bool:
    """Qwen3's models that never think have its template, less the switch.

    That gives the last answer an empty block, and no earlier one. Those that always think open it.
    """
    last, earlier = probe.lead(_REPLY, _ANSWER) or "", probe.history(_REPLY).partition(_ANSWER)[0]
    return (
        markers.closer in last
        and markers.closer not in earlier
        and not markers.is_open(probe.header)
    )


def _direct(off: _Probe, reasoning: Mode, markers: Markers, *, thinks_unasked: bool) -> Mode:
    """A model that would reason all the same is given reasoning that is empty."""
    shown, ending = off.lead(_REPLY, _ANSWER), off.ending(_REPLY)
    _, is_closed, after_closer = off.header.rpartition(markers.closer)
    if shown is not None and (shown.strip() or is_closed):
        return Mode(off.switch, shown, ending)
    if is_closed:
        return Mode(off.switch, markers.gap.removeprefix(after_closer), ending)
    if markers.is_open(off.header):
        return Mode(off.switch, markers.closing, reasoning.ending)
    if thinks_unasked:
        return Mode(off.switch, reasoning.lead + markers.closing, reasoning.ending)
    return Mode(off.switch, shown or "", ending)


def _forgets(probe: _Probe, markers: Markers) -> bool:
    text = markers.opener + _THOUGHT + markers.closing + _ANSWER
    history = probe.history(_REPLY | {"content": text})
    return _ANSWER in history and _THOUGHT not in history


def _system_turns(probe: _Probe) -> SystemTurns:
    if _RULE not in probe.prompt(_SYSTEM, _USER):
        return SystemTurns.NOWHERE
    beside, last = (_OTHER_SYSTEM, _USER), (_USER, _REPLY, _OTHER_SYSTEM)
    keeps_both = all(
        {_RULE, _OTHER_RULE} <= {*probe.prompt(_SYSTEM, *rest)}
        for rest in (beside, last, (*last, _USER))
    )
    return SystemTurns.ANYWHERE if keeps_both else SystemTurns.FIRST
