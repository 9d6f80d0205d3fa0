"""A backend for `hailtop.batch`, which turns Hail's jobs and resources into Surefoot's.

Hail has no public interface for backends, so these modules read its private attributes. Hail's jobs
invent a file for any attribute that they lack, so `hasattr` and `getattr` tell nothing about them.
"""
