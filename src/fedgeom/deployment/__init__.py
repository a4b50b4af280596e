"""A real federation: a coordinator and its sites, each on its own machine. Private."""
