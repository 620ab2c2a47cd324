"""`vmdp lam forecast`: running a trained model from some dates, and writing its output in physical units."""
