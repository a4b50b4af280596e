"""A federation across machines: the coordinator, a site, and what both need. `cli/deployment.py` calls it. Private."""
