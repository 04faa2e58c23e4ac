#!/bin/sh
# Fails, naming each of the given programs that is not installed.
status=0
for program; do
  command -v "$program" >/dev/null || { echo "$program is needed, and is not on the PATH" >&2; status=1; }
done
exit $status
