"""A site that stays up: it enrols at a hub, hears of its studies, and takes part in those that it approves."""
