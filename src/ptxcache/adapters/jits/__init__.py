"""The JITs that have their compilers built in. We keep what they write to their own caches."""
