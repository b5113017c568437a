"""The Unix socket API: all that changes anything, and all that is private."""
