"""Where state is kept. A store holds bytes under keys, changes them atomically, and decides nothing."""
