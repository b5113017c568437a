"""Start, fence, signal and re-adopt jobs."""
