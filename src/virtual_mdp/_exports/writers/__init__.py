"""A writer for each format of export, and the choice between them."""
