"""Images of any mode and depth, as arrays of one shape on one scale."""
