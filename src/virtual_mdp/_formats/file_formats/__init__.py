"""The formats of single source files, a folder each. `source_format.py` says how to add one."""
