"""What the mask and the verdict make of `format`."""

import re
from collections.abc import Callable
from datetime import date

_A_FEW = "{1,9}"
"""How many digits a mask allows in a fraction of a second, or before the unit of a duration."""
_DIGITS = rf"\d{_A_FEW}"
_FRACTION = rf"(\.{_DIGITS})?"
_UUID = "^[0-9a-fA-F]{8}-[0-9a-fA-F]{4}-%s[0-9a-fA-F]{3}-%s[0-9a-fA-F]{3}-[0-9a-fA-F]{12}$"
_DATE = r"\d{4}-((0[1-9]|1[0-2])-(0[1-9]|[12]\d)|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31)"
_HOUR, _MINUTE = r"([01]\d|2[0-3])", r"[0-5]\d"
_RFC_TIME = rf"{_HOUR}:{_MINUTE}:({_MINUTE}|60){_FRACTION}([zZ]|[+-]{_HOUR}:{_MINUTE})"
_LOCAL_TIME = rf"{_HOUR}:{_MINUTE}(:{_MINUTE}{_FRACTION})?"
_ISO_TIME = rf"{_LOCAL_TIME}([zZ]|[+-]{_HOUR}:?{_MINUTE})?"
_HOST = r"[A-Za-z\d]([A-Za-z\d-]*[A-Za-z\d])?(\.[A-Za-z\d]([A-Za-z\d-]*[A-Za-z\d])?)*"
_BYTE = r"(25[0-5]|(2[0-4]|1\d|[1-9])?\d)"
_IPV4 = rf"({_BYTE}\.){{3}}{_BYTE}"
_GROUP = "[0-9a-fA-F]{1,4}"


def _ipv6() -> str:
    """Eight groups, of which `::` stands for one or more, and an IPv4 address for the last two.

    llguidance's own has no IPv4 address, so it would make another address of `::ffff:10.2.3.4`.
    """
    options = [f"({_GROUP}:){{6}}({_GROUP}:{_GROUP}|{_IPV4})"]
    for before in range(8):
        room = 7 - before
        ends = [f"({_GROUP}:){{0,{room - 1}}}{_GROUP}"] * (room >= 1)
        ends += [f"({_GROUP}:){{0,{room - 2}}}{_IPV4}"] * (room >= 2)
        options.append(f"{':'.join([_GROUP] * before)}::({'|'.join([*ends, ''])})")
    return f"^({'|'.join(options)})$"


def _adjacent_units(units: str) -> str:
    """RFC 3339 lets a duration skip no unit between two others: `1H0M30S`, and not `1H30S`."""
    runs = (units[start:end] for end in range(len(units) + 1) for start in range(end))
    return "|".join("".join(_DIGITS + unit for unit in run) for run in runs)


def _optional_units(units: str) -> str:
    return "".join(f"({_DIGITS}{unit})?" for unit in units)


def _any_units(units: str) -> str:
    """ISO 8601 lets a duration skip any unit, and lets the last one have a fraction."""
    return "|".join(
        f"{_optional_units(units[:place])}{_DIGITS}{_FRACTION}{last}"
        for place, last in enumerate(units)
    )


_RFC_DAYS, _RFC_HOURS = _adjacent_units("YMD"), _adjacent_units("HMS")
_RFC = {
    "time": f"^{_RFC_TIME}$",
    "date-time": f"^{_DATE}[tT]{_RFC_TIME}$",
    "duration": f"^P(({_RFC_DAYS})(T({_RFC_HOURS}))?|T({_RFC_HOURS})|{_DIGITS}W)$",
}
ISO = "iso-"
"""A prefix for a format, which allows what ISO 8601 adds to RFC 3339, such as no time zone."""
_ISO = {
    "iso-time": f"^{_ISO_TIME}$",
    "iso-date-time": f"^{_DATE}[tT ]{_ISO_TIME}$",
    "iso-duration": f"^-?P({_any_units('YMWD')}|{_optional_units('YMWD')}T({_any_units('HMS')}))$",
}
ONLY_IN_ISO = {
    "time": f"^{_LOCAL_TIME}$",
    "date-time": f"^{_DATE}[tT ]{_LOCAL_TIME}$",
    "duration": rf"^PT{_DIGITS}[.H]{_DIGITS}S$",
}
"""For each format that has an ISO form, some values that only the ISO form allows."""

MASKED_BY_LLGUIDANCE = {
    "uuid": _UUID % ("[0-9a-fA-F]", "[0-9a-fA-F]"),
    "ipv4": f"^{_IPV4}$",
    "date": f"^{_DATE}$",
    "email": rf"^[\w!#$%&'*+/=?^`{{|}}~-]+(\.[\w!#$%&'*+/=?^`{{|}}~-]+)*@{_HOST}$",
    "hostname": f"^{_HOST}$",
    "uri": r"^[A-Za-z][A-Za-z\d+.-]*:[\w!#$%&'()*+,./:;=?@\[\]~-]+$",
}
"""llguidance masks these itself. The rough patterns are for quotations and keys."""
_PYDANTIC_UUIDS = {f"uuid{version}": _UUID % (version, "[89abAB]") for version in range(1, 9)}
"""No draft defines these, so the verdict lets any string pass."""
PATTERNS = MASKED_BY_LLGUIDANCE | _RFC | _ISO | _PYDANTIC_UUIDS | {"ipv6": _ipv6()}

WITH_FREE_TEXT = {"email", "hostname", "uri"}
DIGITS_END = r"^(\d{0,80}\D)*\d{0,80}$"
"""Bounds the runs of digits in formats with free text. A number of 256 bits has 78 digits."""

CHECKED_AFTERWARDS = {
    *("date", "time", "date-time", "iso-date-time", "email", "hostname", "uri"),
    *("idn-email", "idn-hostname", "iri", "iri-reference", "uri-reference", "uri-template"),
    *("json-pointer", "relative-json-pointer", "regex"),
}
"""The formats for which the mask allows some strings that the verdict does not."""


def _iso_check(name: str) -> Callable[[str], bool]:
    pattern = re.compile(_ISO[name].replace(_A_FEW, "+"), re.ASCII)
    return lambda text: bool(pattern.fullmatch(text)) and ("date" not in name or _is_day(text[:10]))


def _is_day(text: str) -> bool:
    try:
        date.fromisoformat(text)
    except ValueError:
        return False
    return True


ISO_CHECKS = {name: _iso_check(name) for name in _ISO}
"""The verdict on the ISO forms, which the validator does not know."""
