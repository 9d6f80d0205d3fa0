"""Read workflows. YAML files and the Python API share one set of keys and one reader."""
