"""A recorded trace of jobs, put through the planner."""
