"""Divides the process's file descriptors, so that one port cannot take those of another."""

import resource
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

_KEPT = 384
"""For the sandbox, gRPC's own, and files."""
_METRICS_CONNECTIONS = 16


@dataclass(frozen=True)
class ConnectionLimits:
    each_port: int
    metrics: int = _METRICS_CONNECTIONS

    @classmethod
    def fitting(cls, wanted: int, ports: int) -> Self:
        allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        spare = max(allowed - _KEPT - _METRICS_CONNECTIONS, allowed // 2)
        return cls(wanted if allowed == resource.RLIM_INFINITY else min(wanted, spare // ports))


def allow_descriptors(connections: int) -> None:
    """Raises the soft limit as far as both ports need, if the hard one lets it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = 2 * connections + _METRICS_CONNECTIONS + _KEPT
    if 0 <= soft < needed:
        with suppress(ValueError):  # macOS has a lower cap than it reports.
            raised = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
