"""The lookup: find an entry, lock its key, store, count, push, look ahead, and explain a miss. It knows no compiler."""
