"""neural-lam's samples and batches, read without its loader's work per sample."""
