"""Scores against true labels, which no method may import."""
