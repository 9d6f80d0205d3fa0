"""Jobs' inputs and outputs: the cache, results, checkpoints and publishing."""
