"""From YAML files to checked configs. Reads no dataset."""
