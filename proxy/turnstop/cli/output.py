"""What a command says on standard error."""

import click


def warn(message: str) -> None:
    click.echo(f"turnstop: {message.removeprefix('turnstop: ')}", err=True)


class Failure(click.ClickException):
    """Ends the command with status 1."""

    def show(self, file: object = None) -> None:
        warn(self.message)
