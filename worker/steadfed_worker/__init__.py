"""A site: its data, head, updates and connection. Private: use the `steadfed` package."""
