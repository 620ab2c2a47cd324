"""The Plan: one immutable value that says where every field of a datastore comes from."""
