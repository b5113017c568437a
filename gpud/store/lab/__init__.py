"""A lab's PostgreSQL. Each function that takes a `db` is one transaction, run by a `Link`."""
