"""What a site finds out about its finished model on its own test rows. None of it is sent to the coordinator."""
