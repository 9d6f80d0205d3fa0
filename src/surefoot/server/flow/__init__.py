"""Files on the server: inputs, the cache, results and publishing. It opens no user path."""
