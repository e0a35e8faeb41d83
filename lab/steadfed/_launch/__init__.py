"""The ways of running a prepared federation on this machine."""
