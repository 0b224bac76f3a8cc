"""Plain descriptions of work, and their keys. Nothing in a key says where things live."""
