"""Knowing which of a user's code this process runs. `function_lookup.py` states the rule that these serve."""
