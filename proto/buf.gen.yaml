# Run by scripts/generate-client-stubs.sh. Paths are relative to the repository's root.
version: v2
clean: true
inputs:
  - directory: proto
plugins:
  # Pinned in clients/typescript/package.json.
  - local: clients/typescript/node_modules/.bin/protoc-gen-es
    out: clients/typescript/src/gen
    opt: [target=ts, import_extension=js]
  - local: [go, run, google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12]
    out: clients/go/shortlistv1
    opt: module=shortlist/shortlistv1
  - local: [go, run, google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2]
    out: clients/go/shortlistv1
    opt: module=shortlist/shortlistv1
