"""Making one Plan of several: matching their labels, and checking that their grids and features fit."""
