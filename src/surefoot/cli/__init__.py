"""The `surefoot` command. Each module holds a few commands, and loads only when one is run."""
