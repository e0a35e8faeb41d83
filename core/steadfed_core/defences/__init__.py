"""Robust aggregation: pre-aggregators, then one rule."""
