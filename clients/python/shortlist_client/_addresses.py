"""Reads an address: which gRPC targets it lists, and which of them are this machine."""

import re
from ipaddress import IPv6Address, ip_address
from urllib.parse import unquote

DEFAULT_ADDRESS = "127.0.0.1:50051"

_SOCKET = ("unix:", "unix-abstract:")
_SCHEME = re.compile(r"^(dns|ipv4|ipv6):(//[^/]*/|/)?")


def targets_of(address: str) -> list[str]:
    # In these schemes of gRPC's, a comma is part of the target.
    if "," not in address or address.startswith((*_SOCKET, "ipv4:", "ipv6:")):
        return [address]
    targets = [target.strip() for target in address.split(",")]
    if "" in targets:
        raise ValueError(f"the list of addresses {address!r} has an empty entry")
    return targets


def is_local(target: str) -> bool:
    if target.startswith(_SOCKET):
        return True
    return any(_is_local_host(_host(part)) for part in unquote(_SCHEME.sub("", target)).split(","))


def _host(endpoint: str) -> str:
    if endpoint.startswith("["):
        return endpoint[1:].partition("]")[0]
    return endpoint.partition(":")[0] if endpoint.count(":") == 1 else endpoint


def _is_local_host(host: str) -> bool:
    try:
        ip = ip_address(host)
    except ValueError:
        return f".{host}".lower().removesuffix(".").endswith(".localhost")
    if isinstance(ip, IPv6Address):
        ip = ip.ipv4_mapped or ip
    return ip.is_loopback or ip.is_unspecified
