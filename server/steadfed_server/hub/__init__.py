"""A standing hub: it enrols sites, offers them studies, and coordinates each study that they approve.

The commands that administer it share nothing with it but its folder.
"""
