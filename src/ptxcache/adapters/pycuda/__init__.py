"""The drop-in for PyCUDA."""
