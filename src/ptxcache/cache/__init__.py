"""The lookup: finds an entry, locks its key, stores, counts, pushes, looks ahead and explains a miss.

This package imports no compiler code. What is specific to a compiler is behind `Job`.
"""
