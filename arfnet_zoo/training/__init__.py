"""Source models from labelled images."""
