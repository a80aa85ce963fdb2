"""Places in a container where a dataset can be put safely, one module for each kind."""
