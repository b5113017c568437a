"""`gpud.acquire` holds its cards with a `gpud run` of this command, which the daemon recognises."""

HOLDER = ("sh", "-c", """printf '{"id": %s}\\n' "$GPUD_JOB_ID"; exec cat""")
"""Users have their own copies of the client, so this text must not change."""
