"""The `shortlist` command, as under `ulimit -n 1024`."""

import resource

from shortlist.cli.app import main

resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
main()
