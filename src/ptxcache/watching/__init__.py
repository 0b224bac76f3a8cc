"""Tracks the files, programs and variables that a compiler uses.

`programs.py` and `libraries.py` watch the compiler, `record.py` turns what they saw into an entry's dependencies, and
`check.py` checks those on a later lookup.
"""
