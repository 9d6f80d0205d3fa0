"""Rules about files: cache keys, staging, dates and retention."""
