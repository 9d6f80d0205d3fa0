"""The client, through which the commands and the Python API reach a server.

The client also runs on systems other than Linux, so nothing here may require Linux.
"""
