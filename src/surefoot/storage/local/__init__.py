"""Hash, copy, mount and publish files on a local disk. Both clients and nodes use this package."""
