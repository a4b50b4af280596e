"""Corrections files."""
