"""Jobs in containers, under podman, Docker or apptainer."""
