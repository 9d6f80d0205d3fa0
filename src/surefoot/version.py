"""Surefoot's version. It has its own module so that no module has to import its parent package."""

VERSION = "0.2.0"
