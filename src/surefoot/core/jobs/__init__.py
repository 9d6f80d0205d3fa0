"""What happens to a job: its attempts, dependencies and constraints, and users' commands."""
