"""The sequence of rounds, and the checks on replies. Nothing here opens a socket."""
