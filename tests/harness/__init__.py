"""What the tests stand on: a real daemon, the stub driver, and builders for model objects."""
