"""Corrections files: reading them, and matching their lines to the rows of the data."""
