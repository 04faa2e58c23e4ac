"""`shortlist fit`: trains a reader and a ranker from labels, and makes a task. It needs SciPy."""

from importlib.util import find_spec

from shortlist.errors import SetupError


def require_extra(needed_by: str, *modules: str) -> None:
    """Checks for packages of the extra `tuning`. By default, those that a fit needs."""
    for module in modules or ("scipy", "threadpoolctl"):
        if find_spec(module) is None:
            advice = "install Shortlist with its extra, [tuning]"
            raise SetupError(f"{needed_by} needs {module}: {advice}")
