"""Storage that is reached over a network: buckets, HTTP and IPFS."""
