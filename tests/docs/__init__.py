"""The generator of docs/reference.md, and the tests of the manual."""
