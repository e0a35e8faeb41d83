"""What a site can learn without the federation, and the safety net that falls back on it."""
