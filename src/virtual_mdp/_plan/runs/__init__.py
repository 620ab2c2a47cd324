"""The runs that are made from other features, computed or weighted, and how any run is cut."""
