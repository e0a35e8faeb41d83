"""A site's finished model, and its use on new rows."""
