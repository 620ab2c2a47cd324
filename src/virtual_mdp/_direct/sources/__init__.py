"""Finding the source files of an input, and scanning them."""
