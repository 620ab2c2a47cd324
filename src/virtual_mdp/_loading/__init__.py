"""Serving a trainer: the order of an epoch's samples, and a pool of the time steps that they share."""
