# pip install '.[ray]' on every node, then: serve run deploy/ray-serve.yaml
http_options:
  host: 127.0.0.1  # Ray's gRPC proxy listens on this host too.
grpc_options:
  port: 50051
  grpc_servicer_functions:
    - shortlist_client.v1.shortlist_pb2_grpc.add_ShortlistServiceServicer_to_server
applications:
  - name: shortlist
    import_path: shortlist.ray:app
    args:
      model: hf:HuggingFaceTB/SmolLM2-360M-Instruct
      replicas: 2
      threads: 1  # Ray reserves this many CPUs for each replica.
