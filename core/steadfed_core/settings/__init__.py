"""What a user can set, and the checks on it. Nothing here imports torch."""
