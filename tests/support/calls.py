"""Random calls and cramped models, for the engine's properties."""

from shortlist.constraints.kinds import Regex
from shortlist.engine.sampler import SamplerSettings
from shortlist.engine.task import Think
from shortlist.engine.text import Stops
from shortlist.request import Mirostat, Selection
from tests.support.matching import LIBRARIES
from tests.support.scripted import VOCABULARY, ScriptedModel
from tests.support.traffic import Call

SAMPLINGS = [
    SamplerSettings(1.0),
    SamplerSettings(1.0, repeat_penalty=2),
    SamplerSettings(1.0, mirostat=Mirostat(1)),
]
ARCHITECTURES = {
    "attention": {},
    "sliding window": {"can_trim": False},
    "recurrent": {"can_trim": False, "can_roll_back": False},
}


def matcher_for(pattern):
    return Regex(pattern).compile(LIBRARIES, "").start


def thinking(max_tokens):
    return Think(max_tokens, "cba", VOCABULARY.spell("cba"), [10])


def random_call(chance):
    pattern = chance.choice([None, "[abc]{1,3}-fixed-[abc]+", "start:(a|bb)*c"])
    prompt = chance.choice("xy") * chance.randrange(40) + chance.choice(["p", "q", "abcaab"])
    return Call(
        VOCABULARY.tokenize(prompt),
        chance.randint(1, 20),
        [chance.getrandbits(32) for _ in range(chance.randint(1, 12))],
        sampling=chance.choice(SAMPLINGS),
        matcher=pattern and matcher_for(pattern),
        stop=Stops(chance.choice([[], ["cc"]])),
        thinking=chance.choice([None, thinking(4)]),
    )


def random_pruning(chance):
    method = chance.choice(["logprob", "vote"])
    return Selection(method, top=chance.randint(1, 2), prune=True)


def cramped_model(script, chance):
    return ScriptedModel(
        script,
        cells=chance.choice([76, 100, 200, 1000]),
        sequences=chance.choice([8, 9, 20]),
        **chance.choice(list(ARCHITECTURES.values())),
    )
