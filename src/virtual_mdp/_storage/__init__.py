"""Bytes at rest: local files, servers, archives and references. Knows nothing of arrays."""
