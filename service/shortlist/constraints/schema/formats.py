"""What a mask makes of `format`."""

_UUID = "^[0-9a-fA-F]{8}-[0-9a-fA-F]{4}-%s[0-9a-fA-F]{3}-%s[0-9a-fA-F]{3}-[0-9a-fA-F]{12}$"
_DATE = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-6]\d(\.\d+)?([zZ]|[+-]\d\d:\d\d)"
_HOST = r"[A-Za-z\d]([A-Za-z\d-]*[A-Za-z\d])?(\.[A-Za-z\d]([A-Za-z\d-]*[A-Za-z\d])?)*"
_BYTE = r"(25[0-5]|(2[0-4]|1\d|[1-9])?\d)"

MASKED_EXACTLY = {"uuid", "ipv4"}
OUTLINES = {
    "uuid": _UUID % ("[0-9a-fA-F]", "[0-9a-fA-F]"),
    "ipv4": rf"^({_BYTE}\.){{3}}{_BYTE}$",
    "ipv6": r"^[0-9a-fA-F]{0,4}(:[0-9a-fA-F]{0,4}){2,7}(\.\d+){0,3}$",
    "date": f"^{_DATE}$",
    "time": f"^{_TIME}$",
    "date-time": f"^{_DATE}[tT]{_TIME}$",
    "duration": r"^P(\d+[YMWD]|T\d+[HMS])(T?\d+[YMDHS])*$",
    "email": rf"^[\w!#$%&'*+/=?^`{{|}}~-]+(\.[\w!#$%&'*+/=?^`{{|}}~-]+)*@{_HOST}$",
    "hostname": f"^{_HOST}$",
    "uri": r"^[A-Za-z][A-Za-z\d+.-]*:[\w!#$%&'()*+,./:;=?@\[\]~-]+$",
}
"""The formats that llguidance masks, as patterns for where it cannot: quotations and keys."""
ONLY_VALIDATED = {
    *("idn-email", "idn-hostname", "iri", "iri-reference", "uri-reference", "uri-template"),
    *("json-pointer", "relative-json-pointer", "regex"),
}
ONLY_MASKED = {f"uuid{version}": _UUID % (version, "[89abAB]") for version in range(1, 9)}
"""Pydantic's own. No draft defines them, so the verdict lets any string pass."""
PATTERNS = OUTLINES | ONLY_MASKED
