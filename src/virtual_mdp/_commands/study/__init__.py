"""Studies: `vmdp ablate` writes one, its script runs it, and `vmdp lam results` tabulates it."""
