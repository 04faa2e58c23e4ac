"""The review page in headless Chromium, with real keys and a real mouse."""

import json
from pathlib import Path

import pytest

from harness.browser import chromium
from harness.reviewing import select, shown_text, turn
from tests.support.tools import require
from tests.support.trips import CITY, answering, trips, write_lines

TRUTH = {each["prompt"]: each["expected"] for each in trips()}
TOPICS = ["lost_card", "Café refund", *(f"other {n}" for n in range(300))]
SCHEMA = {
    "type": "object",
    "properties": {
        "topic": {"enum": TOPICS},
        "city": CITY | {"type": ["string", "null"]},
        "count": {"type": "integer", "maximum": 9},
        "people": {"type": "array", "items": CITY},
    },
    "required": ["topic", "city", "count", "people"],
}
BLANK = {"topic": "lost_card", "city": None, "count": 1, "people": []}


@pytest.fixture(scope="module")
def one_browser():
    require("chromium")
    with chromium() as browser:
        yield browser


@pytest.fixture
def browser(one_browser):
    """Fails a test in which a script throws, or the page asks anything of another address."""
    one_browser.events.clear()
    yield one_browser
    for target in one_browser.send("Target.getTargets")["targetInfos"]:
        if target["url"].startswith("http"):
            one_browser.send("Target.closeTarget", targetId=target["targetId"])
    events = [(each["method"], each["params"]) for each in one_browser.events]
    assert [params for method, params in events if method == "Runtime.exceptionThrown"] == []
    urls = [params["request"]["url"] for name, params in events if name.endswith("WillBeSent")]
    assert urls and all(url.startswith(("http://127.0.0.1:", "data:")) for url in urls)


@pytest.fixture
def page(desk, start, browser):
    """Opens one text, for which the model has these answers."""

    def page(text, *answers, **size):
        Path("s.json").write_text(json.dumps(SCHEMA))
        write_lines(Path("in.jsonl"), [{"id": "<i>7", "prompt": text}])
        spelled = (json.dumps(BLANK | each, ensure_ascii=False) for each in answers)
        odds = dict(zip(spelled, (0.6, 0.4), strict=False))
        desk.scripted.model.script = answering(lambda _: odds)
        review = start("in.jsonl --schema s.json --no-describe --seed 1 -n 16")
        tab = browser.open(review.url, **size)
        assert shown_text(tab) == text
        return review, tab

    return page


def values(tab):
    return tab.each("textarea", "e.value")


def highlighted(tab):
    ranges = "[...CSS.highlights].flatMap(([name, own]) => name == 'current' ? [] : [...own])"
    return sorted(tab.evaluate(f"{ranges}.map(String)"))


@pytest.mark.slow
def test_the_whole_loop_from_no_labels_with_the_keyboard_alone(start, browser):
    review = start("others.jsonl --schema schema.json --precision 90")
    tab, corrections = browser.open(review.url), []
    assert shown_text(tab) and tab.each("#fit", "e.disabled") == [True]
    for count in range(1, 41):
        wanted = [*TRUTH[shown_text(tab)].values()]
        corrections.append(values(tab) != wanted)
        tab.press(*["ArrowDown", *wanted[0], "Tab", *wanted[1]] * corrections[-1])
        turn(tab)
        assert len(review.labels) == count
        review.settled()
    assert not any(corrections[21:])
    assert all(each["expected"] == TRUTH[each["prompt"]] for each in review.labels)
    turn(tab, "s")  # It was shown before the last fit, which accepts it.
    tab.wait_for("document.querySelector('#command').textContent.startsWith('shortlist batch')")
    assert tab.each("dd")[:2] == ["40 of 42", "0"] and tab.each("#quality")[0].startswith("100%")


def test_the_mouse_takes_a_runner_up_selects_text_and_edits_a_list(page):
    text = "Ann Lee and Bob Ray lost 2 cards in New\nYork, not in Annecy or Rome"
    review, tab = page(text, {"city": "Rome", "people": ["Ann"]}, {"people": ["Bob Ray"]})
    assert highlighted(tab) == ["Ann", "Rome"]
    assert all(each.endswith("%") for each in tab.each(".confidence"))
    tab.click(".list .runner-up")
    tab.click(".remove")
    select(tab, "nn Le")
    assert tab.each("#targets bdi") == ["city", "count", "people"]
    tab.click("#targets button:last-child")
    tab.click("[aria-label=city] textarea")
    select(tab, "New\nYork")
    select(tab, "2")
    tab.press("2")
    tab.click("[aria-label=topic] textarea")
    tab.click("#option-1")
    assert highlighted(tab) == ["2", "Ann Lee", "Bob Ray", "New\nYork"]
    tab.click("#accept")
    tab.wait_for("!document.querySelector('#pause').hidden")
    wanted = {"topic": TOPICS[1], "city": "New York", "count": 2, "people": ["Bob Ray", "Ann Lee"]}
    assert [each["expected"] for each in review.labels] == [wanted]


def test_the_keyboard_searches_completes_and_cannot_save_a_bad_answer(page):
    review, tab = page("Ann Lee and Bob in Rome", {"people": ["Bob"]}, {"city": "Rome"})
    tab.press("1", "ArrowDown", *"ref cafe")
    assert tab.each("#options li") == ["Café refund"]
    tab.press("Enter", "ArrowDown", "ArrowDown", *"12", "ArrowDown", "Backspace", "Backspace")
    tab.press("Enter", *"ann", "ArrowDown", "ArrowDown", "Enter")
    assert values(tab) == ["Café refund", "Rome", "12", "Ann Lee"]
    for typed, cause in (("", "greater than the maximum of 9"), ("x", "write a number")):
        tab.press(*typed, "Enter")
        assert cause in tab.wait_for("document.querySelector('#problem').textContent")
        assert tab.each(".blamed h3") == ["count"] and review.labels == []
    tab.press("Backspace", "3")
    turn(tab)
    assert review.labels[0]["expected"]["count"] == 3
    tab.press("u")
    assert shown_text(tab) and values(tab)[2] == "3" and review.labels == []
    turn(tab, "s")
    assert tab.each("#reopen") == ["Go through the 1 skipped"]
    tab.click("#reopen")
    assert shown_text(tab) and values(tab)[2] == "1"


@pytest.mark.parametrize(
    ("text", "city", "person"),
    [
        ("سافر أحمد إلى القاهرة أمس", "القاهرة", "أحمد"),
        ("🦉张伟昨天去了北京。", "北京", "张伟"),
        ("<img src=x onerror=alert()> \u202e<b>Ann</b> " + "a" * 300, "<b>Ann</b>", "onerror"),
    ],
    ids=["Arabic", "Chinese", "markup"],
)
def test_any_text_stays_text_and_fits_a_phone(page, text, city, person):
    review, tab = page(text, {"city": city}, width=360)
    assert highlighted(tab) == [city] and tab.each("main img, main b, #name i") == []
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360
    direction = "rtl" if city == "القاهرة" else "ltr"
    assert (
        tab.each("#text, [aria-label=city] textarea", "getComputedStyle(e).direction")
        == [direction] * 2
    )
    select(tab, person)
    tab.press("3")
    turn(tab)
    assert review.labels[0] | {"picked": ""} == {
        **{"id": "<i>7", "prompt": text, "picked": ""},
        "expected": BLANK | {"city": city, "people": [person]},
    }


def test_two_tabs_keep_both_decisions_and_a_stopped_server_is_reported(start, browser):
    review = start("others.jsonl --task task.json")
    review.settled()
    one, other = browser.open(review.url), browser.open(review.url)
    assert shown_text(one) == shown_text(other)
    turn(one)
    turn(other)
    assert len(review.labels) == 2 and one.each("#reviewed") == ["1 of 42"]
    text, before = shown_text(one), one.each("body", "getComputedStyle(e).backgroundColor")
    one.prefer("dark")
    assert one.each("body", "getComputedStyle(e).backgroundColor") != before
    review.process.process.kill()
    assert "has stopped" in one.wait_for("document.querySelector('#problem').textContent")
    assert shown_text(one) == text


def test_no_slip_of_a_key_or_a_click_decides_a_row(start, browser):
    review = start("others.jsonl --schema schema.json")
    tab = browser.open(review.url)
    shown_text(tab)
    turn(tab)
    text = shown_text(tab)
    tab.press("ArrowDown", "Tab", *"Baku")
    assert values(tab)[1] == "Baku"
    tab.press("Escape", "Escape")
    select(tab, text[:1])
    tab.press("Enter")
    assert tab.evaluate("document.activeElement.role") == "menuitem"
    tab.press("Enter", "ArrowUp", *text.split()[-1])
    tab.evaluate(
        "document.querySelector('#accept').dispatchEvent(new MouseEvent('click', {detail: 2}))"
    )
    assert shown_text(tab) == text and len(review.labels) == 1


def test_the_page_recovers_from_a_lost_connection(start, browser):
    review = start("others.jsonl --task task.json")
    tab = browser.open(review.url)
    text = shown_text(tab)
    tab.send("Network.setBlockedURLs", urls=["*/next"])
    tab.press("Enter")
    tab.wait_for("!document.querySelector('#problem').hidden")
    tab.send("Network.setBlockedURLs", urls=[])
    assert shown_text(tab) != text and tab.each("#problem", "e.hidden") == [True]


def test_a_fit_is_seen_to_run_and_to_end_while_the_person_waits(start, browser, desk):
    review = start("labels.jsonl --task task.json")
    review.settled()
    tab = browser.open(review.url)
    shown_text(tab)
    desk.scripted.model.states.hold()
    try:
        tab.press("f")
        tab.wait_for("document.querySelector('#status').textContent.startsWith('Fitting.')")
    finally:
        desk.scripted.model.states.release()
    tab.wait_for("!document.querySelector('#fit').disabled")
