"""Which session, run and conversation a request belongs to."""
