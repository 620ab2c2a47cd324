"""The CF conventions and their like, which say what a source's numbers mean in any format."""
