"""The local training loop, its optimizers and losses. Private."""
