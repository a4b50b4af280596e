"""Simulated splits and label noise."""
