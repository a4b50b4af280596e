"""Image files: recognising, listing and locating them, telling masks from photographs, and decoding them."""
