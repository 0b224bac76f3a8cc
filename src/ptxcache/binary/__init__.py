"""Readers for compiled code: cubins, PTX, LTO-IR, fatbins and their symbols."""
