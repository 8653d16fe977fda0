"""HTTP details that turns and other routes share."""
