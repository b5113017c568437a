"""Messages to people: what they say, and the ways in which they arrive."""
