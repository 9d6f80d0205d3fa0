"""Files on a local disk: hashing, copying, mounting and publishing. Clients and nodes share it."""
