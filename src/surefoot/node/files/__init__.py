"""Handle attempts' files: stage inputs, store and publish outputs, and clean up."""
