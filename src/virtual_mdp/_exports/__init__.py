"""Exports: writing a datastore in a form that opens without virtual-mdp."""
