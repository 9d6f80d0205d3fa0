"""Rules about files: the cache, staging, publishing, modification times and retention."""
