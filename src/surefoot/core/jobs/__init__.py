"""What happens to a job: its attempts, dependencies and timers, and users' commands."""
