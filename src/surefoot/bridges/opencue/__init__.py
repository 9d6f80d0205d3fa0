"""Convert OpenCue job XML to a workflow."""
