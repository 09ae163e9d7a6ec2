"""Using a model: predictions, accuracy and explanations."""
