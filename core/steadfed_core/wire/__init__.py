"""The protocol: generated messages, framing, and the options of both ends."""
