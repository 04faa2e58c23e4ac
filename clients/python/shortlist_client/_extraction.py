"""One extraction's request, and the step from its result to an Answer."""

from collections.abc import Callable
from typing import Any

from shortlist_client._answer import Answer
from shortlist_client._errors import refuse
from shortlist_client._options import Prompt
from shortlist_client._plan import checked_answer
from shortlist_client._request import build_request, set_field
from shortlist_client._steps import run_blocking
from shortlist_client._verdicts import Verdicts
from shortlist_client.v1 import shortlist_pb2 as pb


class Extraction:
    def __init__(
        self,
        document: str,
        prompt: Prompt | None = None,
        on_progress: Callable[[int, int], object] | None = None,
        **options: Any,
    ) -> None:
        own = {name: options.pop(name, None) for name in ("piece_tokens", "overlap_tokens")}
        request = build_request([] if prompt is None else prompt, **options)
        self.request = pb.ExtractRequest(request=request)
        set_field(self.request, "document", document)
        for name, value in own.items():
            if value is not None:
                set_field(self.request, name, value)
        if on_progress is not None and not callable(on_progress):
            refuse("on_progress", f"must be a function, not {type(on_progress).__name__}")
        self._on_progress = on_progress
        self._verdicts = Verdicts(request.constraint, options.get("schema"), (), None, None)
        self._result = pb.GenerateResponse()

    def note(self, event: pb.ExtractResponse) -> None:
        if event.HasField("result"):
            self._result = event.result
        elif event.HasField("progress") and self._on_progress:
            self._on_progress(event.progress.done, event.progress.pieces)

    def answer(self) -> Answer[Any]:
        """The type's validators see the merged answer, and may reject it."""
        response, verdicts = self._result, self._verdicts
        run_blocking(verdicts.apply([each for each in response.candidates if each.valid]))
        if not any(each.valid for each in response.candidates):
            response.ClearField("best")
            response.ClearField("ranking")
        return checked_answer(response, self.request.request, verdicts)
