"""The results of jobs, as a list and as one archive."""
