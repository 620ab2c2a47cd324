"""The `vmdp` command. It imports the rest only once a command runs, so that `--help` is instant."""
