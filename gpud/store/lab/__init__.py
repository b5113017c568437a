"""A lab's PostgreSQL. A `Link` runs the functions that take a `db`."""
