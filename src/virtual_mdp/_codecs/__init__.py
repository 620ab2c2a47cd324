"""From a chunk's stored bytes to its values, decoding as little as the codec allows."""
