"""`turnstop exec`: run an agent behind a private proxy, check its work and let it repair."""
