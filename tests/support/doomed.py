"""The `shortlist` command, with a model that fails once it is well under way."""

from shortlist.cli.app import main
from shortlist.model.context import Context

decode = Context.decode


def failing(self, spans):
    if sum(self.lengths.values()) > 1100:  # More than the start-up probe uses.
        raise RuntimeError("the disk fell off")
    return decode(self, spans)


Context.decode = failing
main()
