"""JSON pointers (RFC 6901)."""

import re


def is_pointer(text: str) -> bool:
    return re.fullmatch(r"(?:/(?:[^~/]|~[01])*+)*+", text) is not None


def child_pointer(pointer: str, *keys: object) -> str:
    return pointer + "".join(f"/{str(key).replace('~', '~0').replace('/', '~1')}" for key in keys)


def value_at(document: object, pointer: str) -> object:
    """Raises LookupError if there is none."""
    for part in pointer.split("/")[1:]:
        key = part.replace("~1", "/").replace("~0", "~")
        if isinstance(document, dict):
            document = document[key]
        elif isinstance(document, list) and re.fullmatch("0|[1-9][0-9]{0,9}", key):
            document = document[int(key)]
        else:
            raise LookupError(pointer)
    return document
