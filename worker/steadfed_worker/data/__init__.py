"""Reading data files. Nothing here imports torch."""
