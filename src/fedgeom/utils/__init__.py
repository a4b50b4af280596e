"""Files, locks, text and lazy imports. Nothing here knows of learning."""
