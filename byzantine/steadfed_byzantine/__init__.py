"""Adversaries: workers whose replies are replaced. Private: use the `steadfed` package."""
