"""The ways in which a stretch of a feature's values comes about: stored, computed or weighted."""
