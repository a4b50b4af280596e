"""Networks, and the model that a run saves. Private."""
