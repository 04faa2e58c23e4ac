import ctypes
import random
from contextlib import suppress
from functools import cache

import llama_cpp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from llguidance import LLMatcher

from harness.masks import can_write
from shortlist.constraints.backends.guidance import lark_grammar
from shortlist.constraints.backends.to_lark import gbnf_to_lark, kbnf_to_lark
from shortlist.constraints.kinds import Choices, Gbnf, Kbnf, Lark, Regex
from shortlist.errors import InvalidRequest
from shortlist.model.weights import Weights
from shortlist_client import CallError
from tests.support.matching import LIBRARIES, Compiled
from tests.support.scripted import VOCABULARY
from tests.support.tiny_models import FIRST_BYTE

ALPHABET = 'abcgin-]"\n é語'
WRITTEN = [
    'root ::= w "ing"\nw ::= [a-z]+',
    '# a comment\nroot ::= ( "a" |\n  "b" # another\n ){2,3} Rule-1\nRule-1 ::= [^ab\\n]?\n',
    'root ::= [a-] [\\]\\x61] "\\"\\u00e9" .',
    'root ::= "a" root "b" |',
    'root ::= "ab"* "a"{2,} "c"{0} []',
]


@pytest.fixture(scope="module")
def vocab(tiny_model):
    return llama_cpp.llama_model_get_vocab(Weights(tiny_model, vocab_only=True).pointer)


def llama_cpp_reads(vocab, grammar, text):
    """Whether its sampler allows the text as a start, and whether as the whole."""
    sampler = llama_cpp.llama_sampler_init_grammar(vocab, grammar.encode(), b"root")
    assert sampler, grammar

    def allows(token):
        entry = llama_cpp.llama_token_data(token, 0, 0)
        offer = llama_cpp.llama_token_data_array(ctypes.pointer(entry), 1, -1, False)
        llama_cpp.llama_sampler_apply(sampler, ctypes.byref(offer))
        return entry.logit == 0

    try:
        for byte in text.encode():
            if not allows(FIRST_BYTE + byte):
                return False, False
            llama_cpp.llama_sampler_accept(sampler, FIRST_BYTE + byte)
        return True, allows(llama_cpp.llama_vocab_eos(vocab))
    finally:
        llama_cpp.llama_sampler_free(sampler)


def random_gbnf(chance):
    def item(depth, rules):
        atoms = ['"a"', '"ab"', '"in"', '"é"', "[a-c]", "[^a]", "[語b-]", ".", *rules]
        group = depth and chance.random() < 0.3
        atom = f"({body(depth - 1, rules)})" if group else chance.choice(atoms)
        return atom + chance.choice(["", "", "", "*", "+", "?", "{2}", "{1,3}", "{2,}"])

    def body(depth, rules):
        # Each alternative starts with a character, since llama.cpp refuses left recursion.
        return " | ".join(
            " ".join(["[a-g]", *(item(depth, rules) for _ in range(chance.randrange(3)))])
            for _ in range(chance.randint(1, 2))
        )

    return f"root ::= {body(1, ['x', 'root'])}\nx ::= {body(1, ['x'])}"


@pytest.mark.slow
@pytest.mark.parametrize("grammar", [*WRITTEN, *(random_gbnf(random.Random(n)) for n in range(25))])
def test_gbnf_means_what_it_means_in_llama_cpp(vocab, grammar):
    compiled, chance, verdicts = Compiled(Gbnf(grammar)), random.Random(0), set()

    @cache
    def can_start_with(text):
        is_start, is_whole = llama_cpp_reads(vocab, grammar, text)
        assert compiled.accepts(text) == is_whole, text
        verdicts.add(is_whole)
        return is_start

    for _ in range(6):
        text = ""
        for _ in range(8):
            if not (onward := [text + c for c in ALPHABET if can_start_with(text + c)]):
                break
            text = chance.choice(onward)
    assert False in verdicts


@pytest.mark.parametrize(
    "grammar",
    [
        'root ::= "a" x\n  | "b."\nx ::= "c"',
        'root ::= "a" x # one\r\n\r\n  # two\r\n  | "b."\r\nx ::= "c"\r\n',
        'root\n  ::= "a"\n      x\n    | "b"\n      "."\nx\n  ::= "c"',
        'root ::= "a" last_née | "b" [\\.]\nlast_née ::= [^\\f\\v\\x00-bd-\\U0010ffff]',
    ],
    ids=["an alternative", "comments", "a sequence", "names and escapes"],
)
def test_gbnf_may_be_laid_out_as_other_servers_take_it(grammar):
    assert Compiled(Gbnf(grammar)).everything() == {"ac", "b."}


@settings(max_examples=400)
@given(
    st.lists(
        st.sampled_from([*'()|*+?{},"[]^-.\\ \n#<a1', "root", "\nroot ::=", "\\x4", '"a"', "[a]"])
    )
)
def test_any_gbnf_translates_to_lark_that_compiles_or_is_refused(parts):
    with suppress(InvalidRequest):
        grammar = lark_grammar(gbnf_to_lark("root ::= " + "".join(parts)))
        assert not LLMatcher.validate_grammar_with_warnings(grammar)[0]


@pytest.mark.parametrize(
    ("constraint", "good", "bad"),
    [
        (Gbnf(WRITTEN[0]), "going", "goin"),
        (Lark('start: "(" start ")" | /[0-9]+/'), "((42))", "((42)"),
        (Kbnf("start ::= '(' start ')' | #'[0-9]+';"), "((42))", "((42)"),
        (Kbnf("start ::= #'[0-9]+';"), "123", ""),
        (Lark('?start.2: a | B\na.-1: "a"\nB.3: "b.1:"'), "b.1:", "b"),
        (Regex(r"\d+"), "123", "٣"),
        (Regex(r"[\d]\\d"), "1\\d", "1\\2"),
        (Regex("^a|b$"), "b", "ab"),
        (Regex("a"), "a", "a\n"),
        (Regex(r"\w{1,300}"), "é" * 300, "é" * 301),
        (Regex("(?x) a b # comment"), "ab", "a b"),
        (Choices(("a.c", '"\\\n🦉', "\x7f")), '"\\\n🦉', "abc"),
    ],
)
def test_mask_and_verdict_agree(constraint, good, bad):
    compiled = Compiled(constraint)
    assert compiled.accepts(good) and not compiled.accepts(bad)


@pytest.mark.parametrize(
    ("constraint", "cause"),
    [
        (Gbnf('root ::= "a"\nb ::= ("c"'), "line 2, column 11"),
        (Gbnf('root ::= "a" |\nb ::= "c"'), "line 2, column 1: expected an alternative"),
        (Gbnf('root ::= ("a"\nb ::= "c"'), r"line 2, column 1: expected '\)'"),
        (Gbnf('root ::= "a")'), "column 13: expected more of this rule"),
        (Gbnf(r"root ::= [\d]"), "a known escape"),
        (Gbnf("root ::= other"), "'other' is not defined"),
        (Gbnf('start ::= "a"'), "'root' is not defined"),
        (Gbnf("root ::= <think>"), "cannot name tokens"),
        (Gbnf("root ::= " + "(" * 200), "the limit is 100"),
        (Lark("start: missing"), 'at line 1, column 8: unknown name: "missing"$'),
        (Lark('start.9: a\na: ("c"'), r"at line 2, column 8: Expected token '\)', found '\\n'$"),
        (Lark('start: "a'), "at line 1, column 10: a stray character or an open string$"),
        (Lark("start: /(/"), r'at line 1, column 8: invalid regex "\(": unclosed group$'),
        (Kbnf("start ::= a;\na ::= #'\\w';\n"), "at line 2: .* lone backslash"),
        (Lark("start: " + "(" * 101 + '"a"' + ")" * 101), "the limit is 100"),
        (Lark("\n".join(f'r{n}: "a"' for n in range(3000))), "the limit is 1500"),
        (Kbnf("start ::= missing;"), "missing"),
        (Kbnf("start ::= " + "(" * 20_000), "the limit is 100"),
        (Regex("([a-z"), "unclosed"),
        (Regex(r"[^\s\S]"), "no text matches"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_grammar_is_refused_with_its_cause(constraint, cause):
    with pytest.raises(InvalidRequest, match=cause) as refusal:
        Compiled(constraint)
    assert refusal.value.field == f"constraint.{constraint.kind}"


@pytest.mark.parametrize(
    "grammar",
    [
        r"start ::= #'[ing]+' 'ing'; (* greedy *)",
        r"""start ::= x {"-" x} ['\n']; x ::= 'a'+ | "\u00e9\u{8a9e}"; x ::= 'b'? '\x63';""",
        r"""start ::= ('"' | '\'' | #'\\]|/')* 'a';""",
    ],
)
def test_kbnf_means_the_same_to_both_of_its_engines(grammar):
    ours = LIBRARIES.guidance.matcher(lark_grammar(kbnf_to_lark(grammar)))
    compiled, chance = Compiled(Kbnf(grammar)), random.Random(0)
    theirs = LIBRARIES.kbnf.matcher(grammar, None)
    for text in (compiled.write(chance) for _ in range(30)):
        for each in (text, text[:-1], text[1:], text + chance.choice(ALPHABET)):
            assert can_write(ours, VOCABULARY, each) == can_write(theirs, VOCABULARY, each), each


@pytest.mark.parametrize("method", ["vote", "exhaustive"])
def test_a_choice_that_the_vocabulary_cannot_spell_is_refused_by_its_character(client, method):
    with pytest.raises(CallError, match=r"constraint\.choices.*has U\+001D"):
        client.generate("Go", choices=["a", "b\x1d"], method=method)


@pytest.mark.parametrize("format", [{"template": "a\x1d"}, {"regex": r"a\x1d"}])
def test_and_so_is_any_text_that_must_be_written(client, format):
    with pytest.raises(CallError, match=r"has U\+001D"):
        client.generate("Go", **format)
