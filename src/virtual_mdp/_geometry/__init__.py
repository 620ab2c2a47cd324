"""Where points lie on the sphere, in relation to a grid. It takes arrays of degrees, and knows no Plan."""
