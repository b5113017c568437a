"""Every decision about who gets which card. Pure functions of a snapshot and a time."""
