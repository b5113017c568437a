"""The TCP listener. It is read-only and shows nothing private."""
