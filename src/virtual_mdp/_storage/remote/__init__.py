"""Reading files on servers."""
