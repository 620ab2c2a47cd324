"""What `vmdp lam check` and `train_model` look for before a training starts."""
