"""The one read path: from a request to byte ranges, decoded once and scattered into the output."""
