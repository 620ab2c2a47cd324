"""Pure functions from Plan to Plan. They compose index maps, so any chain of them reads as fast as one.

An operation takes the typed values of `selectors`, and neither reads data nor warns. Where it needs values
that a Plan holds lazily, a function beside it names them, and the caller loads them first.

Two arguments serve only the error messages: `key` is the config key or flag that asked for the operation,
and `owner` is the name of the data.
"""
