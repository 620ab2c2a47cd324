"""Making builds. It opens datastores, and nothing that opens one imports it."""
