"""What a field is: a direction, a code, a total, a function of the clock, a part of a vector, or plain.

`kind` has the values that a feature carries, and `blends` the arithmetic that some kinds need. `settling`
completes what the sources left open, with `recognition` for units and names and `formulas` for functions.
"""
