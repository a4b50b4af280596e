"""Stages, the runner and what they stand on. Private."""
