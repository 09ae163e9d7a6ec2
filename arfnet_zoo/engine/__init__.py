"""Running and training any timm classifier: the working copy, cached stages and the one loop."""
