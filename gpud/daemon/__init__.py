"""The loop, and one small actor for each kind of action. It connects; it decides nothing."""
