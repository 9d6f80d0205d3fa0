"""Lay out the plot of a sweep's returns."""
