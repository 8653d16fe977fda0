"""Text that turnstop adds to a request for the model to read."""
