"""The ways to run a job: as a plain process, in a container, or as a TES task."""
