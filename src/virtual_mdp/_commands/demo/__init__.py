"""`vmdp demo`, and the synthetic weather that the tests and benchmarks use too."""
