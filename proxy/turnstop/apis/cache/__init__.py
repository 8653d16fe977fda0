"""What each API's prompt cache depends on: its rules, checksums of a prompt's parts, and the marks that ask for it."""
