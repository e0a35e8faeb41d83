"""What both a private site and its coordinator need to know of noisy answers."""
