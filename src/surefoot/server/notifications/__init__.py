"""Notifications by mail and chat: recording them in a round, and sending them through Apprise."""
