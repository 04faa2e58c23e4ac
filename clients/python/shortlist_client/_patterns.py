"""Patterns for the strings that Pydantic parses. Each allows every value in its usual spelling."""

import re
from collections.abc import Collection
from datetime import date

_YEAR = r"([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_FOURS = "(0[48]|[2468][048]|[13579][26])"
_DAY = r"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
DATE = rf"({_YEAR}-{_DAY}|(\d\d{_FOURS}|{_FOURS}00)-02-29)"
TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?"
ZONE = r"(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"

_BYTE = r"(25[0-5]|(2[0-4]|1\d|[1-9])?\d)"
_IPV4 = rf"({_BYTE}\.){{3}}{_BYTE}"
_GROUP = "[0-9a-fA-F]{1,4}"
_IPV4_BITS, _IPV6_BITS = r"/(3[0-2]|[12]?\d)", r"/(12[0-8]|(1[01]|[1-9])?\d)"
_LABEL = r"[A-Za-z\d]+(--?[A-Za-z\d]+)*"
_PORT = r"(\d{1,4}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])"
_IN_A_URL = r"([\w.~!$&'()*+,;=:@/?-]|%[\da-fA-F]{2})"
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]+"
_DELIVERABLE = (
    r"(?=.{1,254}$)(?!.*[^.@<]{64}[^<]*$)(?!.*\.(?i:arpa|invalid|local|localhost|onion|test)>?$)"
)
_EMAIL = rf"{_ATOM}(\.{_ATOM})*@({_LABEL}\.)+[A-Za-z]{{2,24}}"
_NAME = r"[A-Za-z\d'\xc0-\xd6\xd8-\xf6\xf8-\u02af-]+"
_ONLY_IN_PYTHON = re.compile(r"\(\?(P=|#|\(|[imsx]*a)|\\N|\{,")

INTEGER = r"(0|[1-9]\d{0,17})"
_UNSIGNED = rf"{INTEGER}(\.\d{{1,20}})?"
NUMBER = f"-?{_UNSIGNED}"
COMPLEX = f"{NUMBER}(j|[+-]{_UNSIGNED}j)?"
BYTE_SIZE = rf"{_UNSIGNED} ?([KMGTPE]i?|k)?B"
TRIMMED = r"(\S([\s\S]*\S)?)?"


def _groups(most: int) -> str:
    return f"({_GROUP}(:{_GROUP}){{0,{most - 1}}})?" if most else ""


def _units(letters: str) -> str:
    return "".join(rf"(\d{{1,6}}{letter})?" for letter in letters)


def _base64(symbols: str) -> str:
    letter = rf"[A-Za-z\d{symbols}]"
    return f"({letter}{{4}})*({letter}{{2}}==|{letter}{{3}}=)?"


_SHORTENED = "|".join(f"{_groups(before)}::{_groups(7 - before)}" for before in range(8))
_IPV6 = f"({_GROUP}(:{_GROUP}){{7}}|{_SHORTENED})"
_HOST = rf"(([\w-]+\.)*[\d_-]*[A-Za-z][\w-]*|{_IPV4}|\[{_IPV6}\])"
_WITH_BITS = {"v4": f"{_IPV4}({_IPV4_BITS})?", "v6": f"{_IPV6}({_IPV6_BITS})?"}
_WITH_BITS["vany"] = "|".join(_WITH_BITS.values())

BY_FORMAT = {
    "date": DATE,
    "duration": f"P{_units('YMWD')}(T{_units('HMS')})?",
    "email": _DELIVERABLE + _EMAIL,
    "name-email": rf"{_DELIVERABLE}({_EMAIL}|({_NAME} )+<{_EMAIL}>)",
    "fraction": rf"{NUMBER}|-?{INTEGER}/[1-9]\d{{0,17}}",
    "base64": _base64("+/"),
    "base64url": _base64("_-"),
    "zoneinfo": r"[A-Z][\w+-]*(/[A-Z][\w+-]*){0,2}",
    "ipvanyaddress": f"{_IPV4}|{_IPV6}",
    **{f"ip{v}{kind}": each for v, each in _WITH_BITS.items() for kind in ("interface", "network")},
}


def portable(compiled: re.Pattern[str]) -> str:
    """Rewrites a pattern and its flags for the server, or gives "" if only Python can read it."""
    unescaped = re.sub(r"\\[^N]", "e", compiled.pattern)
    if compiled.flags & re.VERBOSE or _ONLY_IN_PYTHON.search(unescaped):
        return ""
    flags = "".join(f for f in "ims" if compiled.flags & re.RegexFlag[f.upper()])
    text = re.sub(r"\\.", lambda escape: "$" if escape[0] == r"\Z" else escape[0], compiled.pattern)
    return f"(?{flags}){text}" if flags else text


def url(schemes: Collection[str] | None, *, many_hosts: bool) -> str:
    place = f"{_HOST}(:{_PORT})?"
    authority = rf"([\w.~%!$&*+=:-]+@)?{place}" + f"(,{place})*" * many_hosts
    rest = f"([/?]{_IN_A_URL}*)?(#{_IN_A_URL}*)?"
    if schemes is None:
        scheme = r"[A-Za-z][A-Za-z\d+.-]*"
        hostless = f"(?!(?i:https?|wss?|ftp):){scheme}:(///)?[A-Za-z\\d+]{_IN_A_URL}*"
        return f"(?!(?i:file):){scheme}://{authority}{rest}|{hostless}"
    cased = [each for scheme in schemes if scheme != "file" for each in (scheme, scheme.upper())]
    with_host = f"({'|'.join(cased).replace('+', '[+]')})://{authority}{rest}"
    file = f"file://{_HOST}?/{_IN_A_URL}*"
    return "|".join([with_host] * bool(cased) + [file] * ("file" in schemes))


def decimal(digits: int | None, places: int | None) -> str:
    """Matches decimals with at most `digits` digits in all, and `places` after the point."""

    def spelled(before: int, after: int) -> str:
        if not before:  # Zero itself counts as a whole digit.
            return rf"-?0\.(?!0*$)\d{{1,{after}}}"
        return rf"-?(0|[1-9]\d{{0,{before - 1}}})" + rf"(\.\d{{1,{after}}})?" * bool(after)

    if digits is None or places is not None:
        after = 20 if places is None else places
        return spelled(20 if digits is None else max(digits - after, 0), after)
    return "|".join(spelled(digits - after, after) for after in range(digits + 1))


def from_day(day: date, *, onward: bool) -> str:
    """Matches texts that start with `day` or a later date, or if not `onward`, an earlier one."""
    text = day.isoformat()
    options = [text]
    for digit in re.finditer(r"[0-8]" if onward else r"[1-9]", text):
        others = f"[{int(digit[0]) + 1}-9]" if onward else f"[0-{int(digit[0]) - 1}]"
        options.append(text[: digit.start()] + others)
    return f"({'|'.join(options)}).*"
