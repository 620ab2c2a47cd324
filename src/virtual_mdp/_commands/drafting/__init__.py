"""`vmdp init` for source files: from what the files hold to an mdp config that builds."""
