"""`vmdp lam results`, which needs neither torch nor neural-lam."""
