"""A package, so that the server that these tests share ends with them."""
