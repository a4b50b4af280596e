"""Metrics, and the files that report them. Private."""
