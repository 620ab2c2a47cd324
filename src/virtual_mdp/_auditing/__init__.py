"""Finding bad fields from their moments alone. `vmdp audit` and `vmdp lam check` both rest on it."""
