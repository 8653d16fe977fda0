"""`turnstop setup`: the service that keeps the proxy on, and the edits that point agents at it."""
