"""The coordinator's files: settings, logs, checkpoints and results."""
