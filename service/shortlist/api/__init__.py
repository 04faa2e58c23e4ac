"""The gRPC and HTTP front ends. Each parses a call into a Request, and writes its events."""
