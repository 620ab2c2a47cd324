"""Virtual configs: what each of their keys means, and applying them to the Plans of their bases.

`step.py` says what a key consists of, `steps/` has a module for each key, and `table.py` puts them in order.
"""
