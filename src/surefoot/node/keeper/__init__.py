"""The keeper: one small process per node that starts jobs, outlives its agent, and loses no exit.

It uses only the standard library and imports nothing else of Surefoot, so that it starts fast,
stays small, and has few ways to fail.
"""
