"""What attackers learn from each other and from the tap, and what they make of it."""
