"""A script that writes four texts, and judges them."""

from tests.support.scripted import logits_for, saying

TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}\x03"
"""Without the usual mark, so that a script sees the whole prompt."""
JUDGES = {"upbeat": "Is it upbeat?", "short": "Is it short?"}
CHANCES = {
    "Warm sun": {"upbeat": 0.9, "short": 0.5},
    "Warm socks": {"upbeat": 0.7, "short": 0.4},
    "Cold": {"upbeat": 0.1, "short": 0.9},
    "Tea": {"upbeat": 0.5, "short": 0.7},
}


def judged(before_judging=lambda: None):
    writing = saying(dict(zip(CHANCES, (2, 3, 4, 3), strict=True)))

    def script(seen):
        prompt, _, answer = seen.decode().partition("\x03")
        names = [name for name, question in JUDGES.items() if answer == question]
        if not names:
            return writing(answer.encode())
        before_judging()
        yes = next(chances[names[0]] for text, chances in CHANCES.items() if text in prompt)
        # Both spellings count, and what is neither does not.
        return logits_for({"yes": yes / 4, "Y": yes / 4, "no": (1 - yes) / 2, "?": 0.5})

    return script
