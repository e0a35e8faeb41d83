"""Drafts a study without anyone seeing all the tables: each site describes its own, and the hub merges that."""
