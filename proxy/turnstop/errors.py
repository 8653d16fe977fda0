"""The errors that end a command with a message instead of a traceback."""


class SetupError(Exception):
    """A setting or a file is wrong. The program ends with status 2."""


class StoreError(Exception):
    """The store cannot be used just now. The message names it, without its password."""


class DamageError(StoreError):
    """A record, or the page that holds it, cannot be read. Trying again does not help."""


class RuleError(StoreError):
    """A fault in turnstop's own code undid a transaction. The store is sound, and trying again does not help."""
