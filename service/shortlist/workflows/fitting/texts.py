"""Asks the server for what a reader is trained on: each text's states and its embedding."""

import warnings
from functools import partial

import numpy as np

from shortlist.reader.inputs import Text
from shortlist.reader.states import HALF_FLOAT, States
from shortlist.request import EMBEDDING, STATES, WORDS
from shortlist.workflows.calls import Notice, patiently
from shortlist_client import CallError, Client


class TextSource:
    def __init__(self, client: Client, model: str, encoder: str) -> None:
        """With an empty `encoder`, there are no embeddings."""
        self._client, self._model, self._encoder = client, model, encoder
        self.inputs = {WORDS, STATES, EMBEDDING} if encoder else {WORDS, STATES}
        """What its texts have."""
        try:
            self._states(".")
        except CallError as error:
            if error.field != "model":
                raise
            self.inputs.remove(STATES)
            warnings.warn(f"{error.message}, so no quotation can be read", Notice, stacklevel=1)

    def text(self, text: str) -> Text:
        states, embedding = self._states(text) if STATES in self.inputs else None, None
        if self._encoder:
            embed = partial(self._client.embed, [text], model=self._encoder, truncate=True)
            embedding = np.array(patiently(embed)[0], np.float32)
        return Text(text, states, embedding)

    def _states(self, text: str) -> States:
        found = patiently(lambda: self._client.states(text, model=self._model))
        rows = np.frombuffer(found.states, HALF_FLOAT).reshape(len(found.ends) + 1, -1)
        return States(rows, np.array(found.ends))
