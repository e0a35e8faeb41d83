"""The coordinator. Private: use the `steadfed` package."""
