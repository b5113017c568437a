"""The `gpud` command. Heavy imports stay inside the verbs that need them."""
