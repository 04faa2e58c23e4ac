#!/usr/bin/env bash
# Regenerates the TypeScript and Go stubs from proto/. With --check, leaves them as they are and
# fails if they are stale.
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ $# -gt 0 && $* != --check ]]; then
  echo "usage: $0 [--check]" >&2
  exit 2
fi

# `npm ls` fails if a package is missing or is not at its pinned version.
(
  cd clients/typescript
  npm ls >/dev/null 2>&1 || npm install --ignore-scripts --no-audit --no-fund
)

generate() {
  clients/typescript/node_modules/.bin/buf generate --template proto/buf.gen.yaml --output "$1"
}

if [[ $# -eq 0 ]]; then
  generate .
  exit
fi

fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
generate "$fresh"
for stubs in clients/typescript/src/gen clients/go/shortlistv1; do
  if ! diff -ru "$stubs" "$fresh/$stubs"; then
    echo "$stubs is stale: run scripts/generate-client-stubs.sh" >&2
    exit 1
  fi
done
