"""Where bytes are kept: the object store, logs, users' files, buckets and URLs."""
