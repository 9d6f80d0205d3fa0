"""Move large objects straight to and from the store's bucket, with URLs that the server signs.

This is only a shortcut. Whenever it fails, `transfers.py` goes through the server instead.
"""
