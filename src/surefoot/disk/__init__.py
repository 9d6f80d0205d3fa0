"""Users' files on a local disk: hashing, copying and publishing. Clients and nodes share it."""
