"""Row-level differential privacy, which a site enforces by itself. docs/privacy.md states the guarantee."""
