"""`vmdp init`, which drafts a config: a view of a dataset, or an mdp config for source files.

For source files, `sources` scans them, `fields` sorts their variables, `readings` finds each one's times and
levels, `field_choice` picks those that fit together, `trial` tries the result, and `config_text` writes it.
"""
