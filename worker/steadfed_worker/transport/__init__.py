"""A worker's gRPC side: it dials out, and hands tasks to `learning`."""
