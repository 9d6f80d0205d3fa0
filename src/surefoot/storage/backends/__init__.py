"""Storage that is reached over a network: S3, HTTP and IPFS."""
