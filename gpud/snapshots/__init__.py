"""--snapshot: a job runs on a copy of its source. All of this runs as the user."""
