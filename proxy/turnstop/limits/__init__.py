"""Every decision, as pure functions of the books and the time. No I/O."""
