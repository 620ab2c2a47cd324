"""Making sure that a write or a deletion touches no data that is still needed."""
