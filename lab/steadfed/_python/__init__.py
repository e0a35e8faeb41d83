"""The API for notebooks and scripts: `fit`, `load` and `stress`."""
