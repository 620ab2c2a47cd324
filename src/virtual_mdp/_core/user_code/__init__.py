"""Knowing which of a user's code this process runs, which is not always what the files say now.

`function_lookup.py` is the only caller. A *helper* is another of the user's modules that a module imports.

- `module_source` reads a file, and finds its digest and its helpers.
- `importing` imports modules from their source, and remembers what each import ran.
- `earlier_imports` judges a module that was imported before that, with the help of `source_comparison`.
- `program` gathers a module and all its helpers, and refuses them if any is out of date.
- `live_description` describes a function that has no file, as in a notebook.
- `bytecode` tells what compiled code does, whatever its layout.
"""
