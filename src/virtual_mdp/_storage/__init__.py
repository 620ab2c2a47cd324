"""Reading and writing bytes: local files, servers, archives and references. It knows no arrays."""
