# pip install '.[ray]' on every node, then: serve run deploy/ray-serve.yaml
http_options:
  host: 127.0.0.1
grpc_options:
  port: 50051  # Ray listens on every interface, without TLS.
  grpc_servicer_functions:
    - shortlist.ray.add_to_proxy
applications:
  - name: shortlist
    import_path: shortlist.ray:app
    args:
      model: hf:HuggingFaceTB/SmolLM2-360M-Instruct  # Or a list of them.
      # Bearer tokens, one a line, in a file that every node has.
      # To let anyone call, write `allow_anyone: true` in place of this line.
      token_file: /etc/shortlist/tokens.txt
      replicas: 2
      threads: 1  # Ray reserves this many CPUs for each replica.
