"""The coordinator's gRPC side: who may join, their streams, deadlines and byte counts."""
