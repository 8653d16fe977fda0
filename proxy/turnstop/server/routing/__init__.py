"""Where a request goes, and with which key."""
