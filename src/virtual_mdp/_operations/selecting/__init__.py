"""From what a config selects, by label, range or name, to positions along a dimension."""
