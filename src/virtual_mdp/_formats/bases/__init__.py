"""The datasets that a view can start from: those of mllam-data-prep and of anemoi."""
