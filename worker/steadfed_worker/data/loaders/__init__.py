"""Reads whatever a user's own loader returns: arrays, a Dataset, a DataLoader, or any other iterable."""
