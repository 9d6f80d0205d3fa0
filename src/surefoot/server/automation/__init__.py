"""Work that the server starts by itself: scheduled batches, and webhooks when a batch ends."""
