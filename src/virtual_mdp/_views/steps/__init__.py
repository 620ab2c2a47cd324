"""A module for each key of a virtual config. It begins with the key's schema, and ends with its `STEP`."""
