"""The control API without HTTP. The admin listener serves it, and the commands call it on a store with no proxy."""
