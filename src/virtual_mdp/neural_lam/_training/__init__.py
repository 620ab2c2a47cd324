"""What `vmdp lam train_model` changes in neural-lam's training and evaluation."""
