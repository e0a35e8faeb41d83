"""The protocol: generated messages, framing, and the options of both ends."""

import os

# gRPC's fork handlers restart its threads in the child, and about one child in a hundred crashes there.
# No child of ours uses gRPC, but a user's data loader may fork. gRPC reads this at its first channel or server.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
