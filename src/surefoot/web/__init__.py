"""What is drawn for a browser."""
