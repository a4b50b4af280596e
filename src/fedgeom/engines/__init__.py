"""Where site steps run. Private."""
