"""The coordinator of a real federation."""
