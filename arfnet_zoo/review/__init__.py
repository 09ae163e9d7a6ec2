"""Labelling in a browser: the loop's state and files, its routes and its page."""
