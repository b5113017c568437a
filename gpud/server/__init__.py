"""One running gpud: the daemon, its two listeners, and its ties to the process around it."""
