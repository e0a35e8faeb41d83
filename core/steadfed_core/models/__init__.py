"""Backbones, and the flat view of a model that the protocol works with."""
