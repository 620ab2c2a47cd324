"""Writing our own files safely, on file systems that many processes share."""
