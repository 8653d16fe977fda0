"""The settings: how values are typed, which keys exist, and where they are read from."""
