"""Datastores in forms that open without virtual-mdp."""
