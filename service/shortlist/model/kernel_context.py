"""A context on our own kernels, whose logits depend on a sequence's tokens and on nothing else.

Products that we do not cover stay with llama.cpp. As `Weights(exact=True)` sets it up, it mostly
rounds alike for any number of rows but one, which the probe checks. So a model that has such
products never gets a lone row, unless it has recurrent layers.
"""

from collections.abc import Sequence

import llama_cpp as llama

from shortlist.model.context import Context
from shortlist.model.kernels.hook import Hook
from shortlist.model.kernels.library import Variant, variants
from shortlist.model.protocol import Logits, Span
from shortlist.model.weights import Weights


class KernelContext(Context):
    def __init__(
        self,
        weights: Weights,
        *,
        cells: int,
        sequences: int,
        threads: int,
        variant: Variant | None = None,
    ) -> None:
        """By default on the fastest variant that this CPU can run."""
        assert weights.packed
        self._hook = Hook(variant or variants()[0], weights.packed, threads)
        # llama.cpp divides a recurrent model's batches again, which would undo the padding.
        self._may_pad = not weights.has_recurrent_layers
        super().__init__(weights, cells=cells, sequences=sequences, threads=threads)
        self.decode([Span(0, [0, 0], 2)])  # Shows the hook the model.
        self.free(0)
        self.kernels = self._hook.coverage(recurrent_layers=weights.has_recurrent_layers)
        self.max_batch_tokens -= self._pads

    @property
    def has_lone_rows(self) -> bool:
        """Whether one of llama.cpp's products may get a single row, which it rounds otherwise."""
        return self._hook.has_stock_matmuls and not self._may_pad

    def close(self) -> None:
        super().close()
        self._hook.close()

    def decode(self, spans: Sequence[Span]) -> Sequence[Logits]:
        rows, outputs = sum(len(span.tokens) for span in spans), sum(s.outputs for s in spans)
        if not (self._pads and 1 in (rows, outputs)):
            return super().decode(spans)
        logits = super().decode([*spans, Span(self.sequences, [0], min(outputs, 1))])[:outputs]
        self.free(self.sequences)
        return logits

    def _compute(self) -> None:
        self._hook.before_decode(is_crowded=self._crowding.is_crowded)
        super()._compute()
        self._hook.after_decode()

    @property
    def _pads(self) -> bool:
        return self._may_pad and self._hook.has_stock_matmuls

    def _parameters(self) -> llama.llama_context_params:
        params = super()._parameters()
        params.n_ctx += self._may_pad
        params.n_seq_max += self._may_pad
        self._hook.install(params)
        return params


def context_class(weights: Weights) -> type[Context]:
    return KernelContext if weights.packed else Context
