"""From settings to finished run folders. Private."""
