"""Finding, decoding and storing images; class names."""
