"""The buttons that change something, and the pages that ask before they do."""
