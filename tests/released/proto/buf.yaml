version: v2
lint:
  use: [STANDARD, COMMENTS]
  # Generate and StreamGenerate take the same GenerateRequest.
  except: [RPC_REQUEST_STANDARD_NAME, RPC_REQUEST_RESPONSE_UNIQUE]
breaking:
  use: [FILE]
