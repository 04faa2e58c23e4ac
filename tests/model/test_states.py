"""Hidden states from llama.cpp, on tiny models of every architecture."""

import ctypes
from contextlib import ExitStack, closing

import llama_cpp as llama
import numpy as np
import pytest

from harness.architectures import FAMILIES, Shape
from shortlist.errors import InvalidRequest
from shortlist.model.backend import _ggml
from shortlist.model.context import Context, new_context
from shortlist.model.protocol import EncoderInput, Span
from shortlist.model.states import StateContext
from shortlist.model.weights import Weights
from tests.support.tiny_models import write_tiny_model

INPUTS = [
    EncoderInput([1, *range(10 + at, 10 + at + size)]) for at, size in enumerate([7, 1, 30] * 6)
]


@pytest.fixture
def opened(tmp_path):
    def open_(architecture, *, own_kernels=True, **shape):
        path = write_tiny_model(tmp_path / "tiny.gguf", architecture, Shape(**shape))
        weights = owned.enter_context(closing(Weights(path, own_kernels=own_kernels)))
        context = new_context(weights, cells=256, sequences=2, threads=2, exact=True)
        owned.callback(context.close)
        return weights, context, owned.enter_context(closing(StateContext(weights, context, 2)))

    with ExitStack() as owned:
        yield open_


@pytest.mark.parametrize("architecture", FAMILIES)
def test_a_texts_states_do_not_depend_on_its_batch(opened, architecture):
    _, _, states = opened(architecture, kv_heads=1, layers=6)
    together = states.encode(INPUTS)
    for input, rows in zip(INPUTS, together, strict=True):
        assert len(rows) == len(input.tokens) and np.isfinite(rows).all() and rows.any()
        assert np.array_equal(states.encode([input])[0], rows)


def layer_outputs(weights, tokens):
    """From a whole pass, through a callback that shares no code with the tap."""
    name_of, found = _ggml("get_name", ctypes.c_char_p, ctypes.c_void_p), {}
    data_of = _ggml("get_data", ctypes.POINTER(ctypes.c_float), ctypes.c_void_p)
    shape = len(tokens), llama.llama_model_n_embd(weights.pointer)

    @llama.ggml_backend_sched_eval_callback
    def visit(node, is_asking, _):
        if is_asking:
            return name_of(node).startswith(b"l_out-")
        found[int(name_of(node)[6:])] = np.ctypeslib.as_array(data_of(node), shape).copy()
        return True

    class Watched(Context):
        def _parameters(self):
            (params := super()._parameters()).cb_eval = visit
            return params

    with closing(Watched(weights, cells=256, sequences=1, threads=1)) as context:
        context.decode([Span(0, tokens, len(tokens))])
    return found


def test_stored_readers_get_the_mean_of_these_three_layers(opened):
    weights, _, states = opened("llama", own_kernels=False, layers=32)
    found = layer_outputs(weights, INPUTS[0].tokens)
    scaled = [
        found[n] / np.sqrt(np.mean(found[n] ** 2, axis=1, keepdims=True)) for n in (8, 12, 15)
    ]
    assert states.encode(INPUTS[:1])[0] == pytest.approx(np.mean(scaled, axis=0), abs=0.02)


def test_reading_stops_half_way_and_leaves_generation_alone(opened):
    _, context, states = opened("llama", layers=8)
    whole, hook = (
        sum(context.hook._status.own_work) + sum(context.hook._status.stock_work),
        states._hook,
    )
    before = context.decode([Span(0, [1, 5, 6], 1)])[0].copy()
    states.encode([EncoderInput([1, 5])])
    assert 0 < sum(hook._status.own_work) + sum(hook._status.stock_work) <= whole / 2
    assert np.array_equal(context.decode([Span(1, [1, 5, 6], 1)])[0], before)


def test_a_model_with_no_layer_to_read_refuses_and_goes_on(opened):
    _, context, states = opened("llama", layers=1)
    with pytest.raises(InvalidRequest, match="states cannot be read"):
        states.encode(INPUTS[:1])
    assert context.decode([Span(0, [1, 5], 1)])
