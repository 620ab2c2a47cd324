"""Pure functions from Plan to Plan, which steps, direct datastores and commands share.

`take` keeps positions along a dimension, and `reshaping` makes new values along one. They compose index maps,
so any chain of them reads as fast as one. They neither read data nor warn. Two arguments serve only the error
messages: `key` is the config key or flag that asked for the operation, and `owner` is the name of the data.
"""
