"""From an mdp config and its source files to the Plan of the dataset that mdp would write."""
