"""Reading YAML files into checked configs. Nothing here reads a dataset."""
