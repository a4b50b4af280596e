"""Image files: recognising them (`files`), finding those that a table names (`paths`), and decoding them."""
