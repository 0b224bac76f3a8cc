"""Plain descriptions of work, and their keys. A key leaves out the directories that sources and headers are in."""
