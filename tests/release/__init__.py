"""What each release promised: its commands and names remain, and what it stored still opens.

Each folder here is named after a release's commit, and was written by `make_fixtures.py`. It never changes.
Everything in this package uses only steadfed's public surface, so that it can run against any release.
"""
