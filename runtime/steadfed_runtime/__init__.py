"""What every role needs of the machine: the wire, identity, files, devices and the log. Private: use `steadfed`."""
