"""Buckets on S3, Google Cloud Storage and Azure Blob Storage, reached through obstore."""
