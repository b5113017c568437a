"""Frozen data and its rules. Standard library only, because every command imports from here."""
