"""Changing the values of single features: to other units, and by the steps of `transform:`."""
