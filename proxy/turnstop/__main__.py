"""Where the command starts. Claude Code asks for its status line every few seconds, so that does without click."""

import os
import sys


def run() -> None:
    has_options = any(name.startswith(("TURNSTOP_CONFIG", "TURNSTOP_ADMIN_")) for name in os.environ)
    if sys.argv[1:] == ["status", "--line"] and not has_options:
        from turnstop.cli.status_line import status_line

        print(status_line({}, None))
    else:
        from turnstop.cli.main import main

        main()


if __name__ == "__main__":
    run()
