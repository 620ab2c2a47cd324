"""Lining up the many files of one variable into one series."""
