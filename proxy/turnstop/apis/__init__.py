"""Wire formats: parse requests and replies into the shapes of `model.py`, and edit requests. No I/O."""
