"""JSON whose numbers are written out as they came in: `1.10`, or `1e999`, which no float holds."""

import json


class _Typed(float):
    def __init__(self, text: str) -> None:
        self.text = text


loads = json.JSONDecoder(parse_float=_Typed, parse_constant=str).decode


def dumps(value: object, *, ensure_ascii: bool = True) -> str:
    """With the spacing of `json.dumps`."""

    def spelled(part: object) -> str:
        match part:
            case _Typed():
                return part.text
            case list():
                return f"[{', '.join(map(spelled, part))}]"
            case dict():
                return f"{{{', '.join(f'{spelled(k)}: {spelled(v)}' for k, v in part.items())}}}"
        return json.dumps(part, ensure_ascii=ensure_ascii)

    return spelled(value)


def as_text(value: object) -> str:
    """For a prompt or a cell: a string as it is, and nothing for null."""
    if isinstance(value, str | None):
        return value or ""
    return dumps(value, ensure_ascii=False)
