"""The mathematics, as functions on arrays. Private."""
