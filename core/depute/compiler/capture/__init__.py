"""Captures the user's model as functional graphs, with the guards and bounds on their sizes."""
