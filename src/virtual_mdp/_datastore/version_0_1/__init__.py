"""Telling which builds of virtual-mdp 0.1 hold wrong numbers. All others open as they are."""
