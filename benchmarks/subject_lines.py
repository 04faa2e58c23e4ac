"""Email subject lines: short free text, with criteria of the caller's own."""

from typing import Any

from benchmarks.datasets import Messages, chat

BRIEFS = (
    "Our new coffee subscription ships freshly roasted beans every month.",
    "Running shoes are 30% off until Sunday.",
    "The library now lends tools, from drills to ladders.",
    "Our budgeting app has a new feature that splits bills with friends.",
    "The spring menu at our bakery starts next week.",
    "You left a wool scarf in your shopping cart.",
    "Join our free online class on growing tomatoes on a balcony.",
    "The city museum stays open late on Fridays this summer.",
    "We repair bicycles at your door, within a day.",
    "Tickets for the autumn jazz festival are on sale now.",
)
JUDGES = {
    "upbeat": "Is it upbeat?",
    "clear": "Does it say what is on offer?",
    "urgent": "Does it sound urgent?",
}
SAMPLING: dict[str, Any] = {"max_tokens": 24, "stop": "\n", "temperature": 0.8}
GOOD_AND_DIFFERENT: dict[str, Any] = {
    "checks": ["size(text) >= 15 && size(text) <= 60", "!text.contains('[')"],
    "max_similarity": 0.6,
}


def messages(brief: str) -> Messages:
    turns = [
        ("Our hotel has opened a rooftop pool.", "Come up for a swim with a view"),
        ("Winter tyres are back in stock.", "Snow is coming, and so are our tyres"),
    ]
    return chat("Write a catchy subject line for an email with this news.", turns, brief)
