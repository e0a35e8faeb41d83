"""From an experiment file to a federation: its settings, its data, and who holds which rows."""
