"""Settings, models, defences, compressors and wire formats. Private: use the `steadfed` package."""
