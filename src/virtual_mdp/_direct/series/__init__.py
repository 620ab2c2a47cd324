"""Lining up the many files of one variable into one series. `lining_up.line_up` is the way in."""
