"""A module for each key of a virtual config.

It begins with the key's schema, if that is a class of its own, and with `_apply`, and it ends with its
`STEP`. A few keys keep helpers in a second module with a like name, such as `subsetting_points`.
"""
