"""Attacks on the protocol instead of the learning."""
