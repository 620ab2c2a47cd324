"""From mdp's layout back to maps: a variable for each feature, over y and x, and with a CF grid mapping."""
