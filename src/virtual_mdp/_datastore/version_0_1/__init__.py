"""Builds of virtual-mdp 0.1, which have format 1 or 2. They open unchanged unless they hold wrong numbers.

- `format_1` migrates the oldest layout of a build as it is read.
- `direct_checks`, `derived_checks` and `lost_chunks` find the builds that are wrong, and say why.
  `format_1_faults` adds what only format 1 got wrong.
"""
