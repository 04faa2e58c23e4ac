"""Start-up probes: whether a model works and replays exactly, and how large its states are."""

import hashlib
import random
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import accumulate, islice

import numpy as np

from shortlist.model.context import Context, KernelContext, new_context
from shortlist.model.encoder import EncoderContext
from shortlist.model.protocol import EncoderInput, Model, Span
from shortlist.model.vocabulary import Vocabulary
from shortlist.model.weights import Weights

_PREFIX = 24
_OUTPUTS = 5  # Per copy. On Arm, stock F16 matmuls change kernel at 8 batch tokens.
_COPIES = (2, 3)  # Sequences that take the cache past 512 cells, where stock kernels change.
_BATCHES = (*range(1, 18), 24, 32, 33, 48, 64, 65, 128)  # Around where GPUs change kernel.

# The architectures whose recurrent layers take a batch one token at a time, in the llama.cpp that
# we pin. Others may switch to a chunked form at sizes that no short probe covers.
_STEPWISE = ("lfm2", "lfm2moe", "qwen35", "qwen35moe")

_FAILED = "a probe found that its output depends on the batch"

# Of the formats that our kernels lack, llama.cpp has faster kernels for batches in all but these.
_ONLY_DOT_PRODUCTS = {"TQ1_0", "TQ2_0", "NVFP4", "Q1_0", "Q2_0"}
_NEGLIGIBLE_SHARE = 0.005

_UNRELATED = (
    "The train to Leeds is late again.",
    "Bake for twenty minutes",
    "How do I reset my password?",
    "volcano",
    "She plays the cello in a quartet, and teaches on Saturdays.",
    "Interest rates fell",
    "Can a dog eat grapes?",
    "wedding dress",
)

_SHARE_OF_WEIGHTS = 0.5
_ALWAYS_AFFORDABLE_BYTES = 128 << 20


def gives_logits(model: Model, vocabulary: Vocabulary) -> bool:
    """Detects an unfinished download: a file of full length whose zeros llama.cpp would load."""
    start = [] if vocabulary.bos is None else [vocabulary.bos]
    (logits,) = model.decode([Span(0, [*start, *vocabulary.tokenize("The end")][:2], 1)])
    possible = logits[logits != -np.inf]
    model.free(0)
    return bool(np.isfinite(possible).all() and possible.any())


def why_never_exact(weights: Weights) -> str:
    """Why this architecture cannot be trusted to a probe, or an empty string if it can."""
    if weights.has_recurrent_layers and weights.architecture not in _STEPWISE:
        return "llama.cpp's recurrent layers may round by the size of the batch"
    if weights.has_sparse_attention:  # It starts only at more cells than a probe fills.
        return "sparse attention breaks ties by the order of the cache"
    return ""


def why_not_exact(weights: Weights, threads: int, *, insists: bool) -> str:
    """Why this file will not replay exactly here, or an empty string if it will.

    The same tokens are evaluated alone and in various batches, and the logits' bits are compared.
    """
    if not weights.uses_own_kernels:
        return "" if _holds_on_stock_kernels(weights, threads) else _FAILED
    with closing(KernelContext(weights, cells=1024, sequences=4, threads=threads)) as model:
        if not insists and (formats := _costly_formats(model)):
            weights_left = f"the {', '.join(formats)} weights that are left to llama.cpp"
            return f"exact replay would be slow for {weights_left}; --replay exact insists"
        tokens = _random_tokens(weights, model.max_batch_tokens)
        agrees = _alone(model, tokens) == _in_batches(model, tokens)
        if model.hook.varies:  # Such an operation can pass a probe, and fail on other tokens.
            return "our kernels do not cover one of its operations"
        return "" if agrees else _FAILED


def _costly_formats(model: KernelContext) -> list[str]:
    """The formats that would make exact replay more than a tenth slower, if there are any.

    The rule times nothing, so that every start and every replica decides alike.
    """
    shares = model.hook.stock_shares()
    costly = sorted(shares.keys() - _ONLY_DOT_PRODUCTS)
    return costly if sum(shares[name] for name in costly) > _NEGLIGIBLE_SHARE else []


def _holds_on_stock_kernels(weights: Weights, threads: int) -> bool:
    """llama.cpp's kernels promise no batch invariance, so they must pass more checks."""
    with closing(Context(weights, cells=2048, sequences=4, threads=threads)) as model:
        short, long = (
            _random_tokens(weights, n) for n in (model.max_batch_tokens, 1 + sum(_BATCHES))
        )
        return _alone(model, short) == _in_batches(model, short) and _batches_agree(model, long)


def _random_tokens(weights: Weights, count: int) -> list[int]:
    return random.Random(0).choices(range(len(weights.vocabulary.pieces)), k=count)


def _alone(model: Model, tokens: list[int]) -> list[bytes]:
    model.decode([Span(0, tokens[:_PREFIX], 0)])
    logits = [model.decode([Span(0, [token], 1)])[0].tobytes() for token in tokens[-4:]]
    _empty(model)
    return logits


def _in_batches(model: Model, tokens: list[int]) -> list[bytes]:
    """The logits from a full batch and small ones, with the cells scattered and out of order."""
    half = _PREFIX // 2
    model.decode([Span(1, tokens[half:], 0), Span(0, tokens[:half], 0)])
    _copy(model, 1)
    model.decode([Span(0, tokens[half:_PREFIX], 0)])
    model.free(1)
    others = [Span(sequence, tokens[:_OUTPUTS], _OUTPUTS) for sequence in _COPIES]
    logits = [each.tobytes() for each in model.decode([*others, Span(0, tokens[-4:], 4)])[-4:]]
    _empty(model)
    return logits


def _batches_agree(model: Model, tokens: list[int]) -> bool:
    """Compares each token's logits in a long text, read in full batches and then in every size."""
    expected = list(_read(model, 1, tokens, [model.max_batch_tokens] * len(tokens)))
    _copy(model, 1)
    model.decode([Span(0, tokens[:1], 0)])
    model.free(1)  # The rest of the text goes into its cells, which come before the first token's.
    return list(_read(model, 0, tokens[1:], _BATCHES)) == expected[1:]


def _read(model: Model, sequence: int, tokens: list[int], sizes: Iterable[int]) -> Iterator[bytes]:
    unread = iter(tokens)
    for size in sizes:
        if not (batch := list(islice(unread, size))):
            return
        for logits in model.decode([Span(sequence, batch, len(batch))]):
            yield hashlib.sha256(logits.data).digest()


def _copy(model: Model, source: int) -> None:
    state = model.save(source)
    for sequence in _COPIES:
        model.restore(sequence, state, state.length)


def _empty(model: Model) -> None:
    for sequence in range(model.sequences):
        model.free(sequence)


def affordable_sequences(weights: Weights, threads: int, *, fewest: int, most: int) -> int:
    """How many sequences fit the memory budget, if each has a recurrent state of its own."""
    if fewest == most or not weights.has_recurrent_layers:
        return most
    budget = max(_ALWAYS_AFFORDABLE_BYTES, int(_SHARE_OF_WEIGHTS * weights.size))
    with closing(new_context(weights, cells=1, sequences=1, threads=threads, exact=False)) as model:
        model.decode([Span(0, [0], 0)])  # Each architecture has its own formula, so measure.
        return max(fewest, min(most, budget // model.state_bytes(0)))


def bytes_per_token(model: Model) -> int:
    """What one more token adds to the KV cache."""
    sizes = []
    for _ in range(2):
        model.decode([Span(0, [0], 0)])
        sizes.append(model.state_bytes(0))
    model.free(0)
    return sizes[1] - sizes[0]


def spread_of(encoder: EncoderContext) -> float | None:
    """One minus the mean cosine of unrelated texts, and 1 for a reranker. None if it is damaged."""
    outputs = np.array([encoder.encode([each])[0] for each in _samples(encoder)], np.float64)
    if not (np.isfinite(outputs).all() and np.ptp(outputs, axis=0).any()):
        return None
    if encoder.is_reranker:
        return 1.0
    units = outputs / np.linalg.norm(outputs, axis=1, keepdims=True)
    return float(1 - np.einsum("ad,bd->ab", units, units)[np.triu_indices(len(units), 1)].mean())


def why_encoder_not_exact(encoder: EncoderContext) -> str:
    """Encodes the same texts alone and in two batches, and compares the results' bits."""
    samples = _samples(encoder)
    ends = accumulate(len(each.tokens) for each in samples)
    samples = samples[: sum(end <= encoder.batch_tokens for end in ends) or 1]
    alone = [encoder.encode([each])[0] for each in samples]
    batched = encoder.encode(samples), encoder.encode(samples[::-1])[::-1]
    if encoder.hook and encoder.hook.varies:
        return "our kernels do not cover one of its operations"
    return "" if all(np.array_equal(alone, each) for each in batched) else _FAILED


def _samples(encoder: EncoderContext) -> list[EncoderInput]:
    framing = encoder.framing
    texts = [*map(framing.read, _UNRELATED)]
    if encoder.is_reranker:
        return [framing.pair(texts[2], text) for text in texts]
    return [*map(framing.single, texts)]
