"""Runs every example in the README and the docs, in order, against the small model."""

import re

import pytest
import typer

from harness.servers import ROOT
from shortlist.cli.app import app
from shortlist.runtime.metrics import Metrics
from shortlist.scoring import select
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support.pages import BLOCK, GUIDES, is_in, name_of, run_page
from tests.support.scripted import saying
from tests.support.tools import require, run

PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("clients/*/README.md")),
]
INTERNALS = ROOT / "docs/internals.md"
# The internals page has its own test below, and tests/frameworks runs the frameworks page.
RUN_ELSEWHERE = (INTERNALS, ROOT / "docs/frameworks.md")
NEW_PROJECT = {"go": "go mod init app", "typescript": "npm init -y"}

SUM, SEED = r"^\d\d?( \+ \d\d?)+$", r"^(positive|negative) \(seed \d+\)$"
# What each page's examples print, in order.
PRINTS = {
    "README.md": [  # The rest is in real_models/test_guides.py, on the models that it names.
        *(r"^\d+ of 16 candidates passed", r"^Shipment\(product='.+"),
        *(r"^\d+ to review", "^Review at http://127.0.0.1:"),
    ],
    "docs/api.md": [r'"best": \{[^}]*"text": "(Yes|No)"'],
    "docs/clients.md": [r"^\d \{'city': '", r"^\d \{'city': '.+', 'nights': \d+\} wins$"],
    "docs/batch.md": [
        '^\ufeff"Shop","Date","value","confidence","seed","error"',
        r'^"Café Noir","2026-03-02","(positive|negative)","[01]\.\d+"',
        r'(^\{"line": \d.* "value": "(Yes|No|Blue|Green)".*\n){3}',
    ],
    "docs/command.md": ["^(Yes|No)$", " SERVING$"],
    "docs/constraints.md": [
        "^- bug: Something is broken$",
        *(r'^\{"restaurant": .*"guests": \d+', "^  /uniqueItems$", r"^cities=\{'"),
        *(r"^1\d{3}$", "^(Yes|No)$"),
        *(SUM, SUM, SUM, r'"captures": \{[^}]*"stars": "[1-5]"', '"text": "(odd|even)"'),
    ],
    "docs/documents.md": [r"^[A-Z]\w+ \w+ \[\(\d+, \d+\).*\] \{\d: ", "^1 labelled items"],
    "docs/extract.md": [
        r'^\{"file": "examples/minutes.md", "value": \{"people": \[".*"spans": \[\{"start": \d+',
        '^\ufeff"file","list","value","pages","start","end","share"$',
        r'^"minutes/spring.md","people","\w+ \w+","","\d+","\d+","[01]\.\d+"$',
        "^people.csv: 1 answered",
    ],
    "docs/http.md": [r"^ Paris -\d", "^(yes|no) completed$"],
    "docs/labels.md": [r"user\nIt crashes on start.*\n.*assistant\nbug.*\n.*user\nIt crashes<"],
    "docs/learning.md": [
        *("^12 cross-validated items", "Wrote task.json", "^3 labelled items", "^Without review"),
        *("ranker less against", "answers by reading and sampling"),
    ],
    "docs/install.md": ["^make.* 'install'|scripts/install.py"],
    "docs/local.md": ["^(Yes|No)$"],
    "docs/model-files.md": ['"event": "ready"'],
    "docs/models.md": ["^Paris$"],
    "docs/operations.md": ["^SERVING SmolLM2"],
    "docs/retrieval.md": [r"^\[0\.8\d 0\.0\d 0\.5\d\]\n0 [\d.]+ Paris.*\n2 -.*\n1 -"],
    "docs/several-models.md": [
        *(r"^weather_forecast from small [01].*\nbook_restaurant from large", r"^-?\d+\.\d \w"),
    ],
    "docs/selection.md": [
        r'"ranking": \[(\s+\d+,){1,4}\s+\d+\s+\]',
        r"^weather_forecast \{'weather_forecast': 0\.[5-9]",
        "'total': '10'",
    ],
    "docs/shortlisting.md": [
        *(r"(^.{10,}\n){5}", r"^\[Boat\(name='\w+'\)"),
        *(r"^\{'Yes': 0\.\d+, 'No': ", "^Last: Bread, bread"),
    ],
    "docs/tools.md": [
        *(r"^call_\w+ Forecast city='\w+", r"^Answer: \S"),
        r'^\[\{"name": "get_weather", "arguments": \{"city": "',
    ],
    "clients/go/README.md": [
        SEED,
        r"^false \{City: Nights:0\}$",
        r"^true \{City:\w.* Nights:[1-9]",
        r"^/cities/\d \d+ \d+ (Lisbon|Porto)$",
    ],
    "clients/python/README.md": [
        *(r"^(Three|nights|in|Lisbon).* \d+ [\d.e-]+$", r"^False \{'city': '"),
        *(r"^True city='.+' nights=\d", "^0 ", "^1 "),
        r"^/cities/\d \['(Lisbon|Porto)'\] \{0: [01]\.\d+\}$",
    ],
    "clients/typescript/README.md": [
        *(SEED, r"^(Three|nights|in|Lisbon).* \d+ \d+$", r"^false \{ name: '"),
        *(r"^true \{ name: '.+' \}$", '^0 "', r"^best: \S"),
        r"^/cities/\d \[ '(Lisbon|Porto)' \] \{ '0': [\d.]+ \}$",
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if page not in RUN_ELSEWHERE], ids=name_of)
def test_every_example_runs_and_prints_what_it_should(
    page, server, model_path, certificates, tmp_path
):
    for file in certificates.iterdir():
        (tmp_path / file.name).symlink_to(file)
    (tmp_path / "tokens.txt").write_text("secret")
    if start := NEW_PROJECT.get(page.parent.name):
        require(start.split()[0])
        run(*start.split(), cwd=tmp_path)
    done = run_page(page, tmp_path, server, model_path)
    printed = "".join(example.printed for example in done)
    for pattern in PRINTS[name_of(page)] if done else ():
        found = re.search(pattern, printed, re.MULTILINE)
        assert found, f"{pattern} is not in:\n{printed[:2000]}"
        printed = printed[found.end() :]


@pytest.mark.slow
@pytest.mark.parametrize("page", GUIDES, ids=name_of)
def test_every_example_in_a_guide_runs(page, server, model_path, tmp_path):
    """This model's answers are not the page's. real_models/test_guides.py checks those."""
    assert run_page(page, tmp_path, server, model_path)


@pytest.mark.parametrize(
    "shown, matches",
    [
        ("total=168 0.81", True),
        ("total=168 0.80", True),
        ("...\ntotal=... at 127.0.0.1:8080 in 2 s\n...", True),
        ("total=16", False),
        ("total=168 0.61", False),
        ("done ... total", False),
    ],
)
def test_a_shown_output_may_differ_only_in_what_varies_between_runs(shown, matches):
    assert is_in(shown, "total=168 0.81 at 127.0.0.1:4001 in 0.5 s\ndone\n") == matches


def test_the_scorers_in_the_internals_page_work_once_they_are_listed(scripted, monkeypatch):
    names = {}
    for language, code in BLOCK.findall(INTERNALS.read_text()):
        if language == "python":
            exec(code, names)
    monkeypatch.setattr(select, "SCORERS", [*select.SCORERS, names["Length"], names["Lag"]])
    words = saying({"a": 4, "bb": 2, "cccc": 1})
    best = scripted.ask(words, n=32, checks="scores.length < 4", expression="scores.lag").best
    assert best.text == "bb"


@pytest.mark.parametrize("page", [*PAGES, *GUIDES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose_of(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"(?m)^#+ (.*)", prose_of(target)) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (
            file
        )


def test_the_readme_lists_every_page():
    listed = (ROOT / "README.md").read_text().partition("## The manual")[2]
    assert [name for name in map(name_of, PAGES[1:] + GUIDES) if f"({name})" not in listed] == []


def prose_of(page):
    return BLOCK.sub("", page.read_text())


def test_the_operations_page_has_every_option_limit_and_metric(scripted):
    page, info = (ROOT / "docs/operations.md").read_text(), scripted.client.server_info()
    options = [p.opts[0] for p in typer.main.get_command(app).commands["serve"].params]
    metrics = [m.name for m in Metrics().registry.collect() if m.name.startswith("shortlist")]
    assert [name for name in [*options, *metrics] if f"`{name}" not in page] == []
    for field in pb.Limits.DESCRIPTOR.fields:
        if field.name not in ("context_tokens", "max_running", "max_queued"):
            assert f"| `{field.name}` | {getattr(info.limits, field.name):,} |" in page
