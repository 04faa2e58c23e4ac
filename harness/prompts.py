"""Prompts that need no data."""

import random


def filler(sentences: int, seed: int) -> str:
    """Text that no cache has seen, at about ten tokens a sentence."""
    pick = random.Random(seed).choice
    things = ("order", "parcel", "refund", "ticket", "account", "report", "invoice", "request")
    verbs = ("check", "close", "review", "send", "hold", "record", "approve", "update")
    times = ("today", "first", "weekly", "again", "later", "early", "twice", "now")
    return " ".join(
        f"Always {pick(verbs)} the {pick(things)} and the {pick(things)} very {pick(times)}."
        for _ in range(sentences)
    )
