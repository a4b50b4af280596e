"""Reading data, and simulating sites and wrong labels. Private."""
