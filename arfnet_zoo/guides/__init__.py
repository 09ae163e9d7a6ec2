"""The frozen foundation models that a method may consult."""
