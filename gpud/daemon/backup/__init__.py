"""This package makes and restores backups. It works on the state folder, and needs no daemon.

Start with `archive.py`, which has the file's format.
"""
