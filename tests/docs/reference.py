"""Write docs/reference.md: `make docs`.

Its prose is in reference.template.md, where each line `<!-- name -->` gives way to that table of tables.py.
"""

import re
from pathlib import Path

from tests.docs.markdown import anchor
from tests.docs.tables import TABLES
from tests.support.needs import ROOT

PAGE = ROOT / "docs/reference.md"
TEMPLATE = Path(__file__).with_name("reference.template.md")
_NOTICE = "<!-- `make docs` writes this page from the source and from tests/docs/. Edit those, not this. -->\n"


def render():
    template = TEMPLATE.read_text()
    contents = " ·\n".join(f"[{title}](#{anchor(title)})" for title in re.findall("^## (.*)", template, re.MULTILINE))
    parts = TABLES | {"contents": lambda: contents}
    return _NOTICE + re.sub(r"^<!-- (\w+) -->$", lambda line: parts[line[1]](), template, flags=re.MULTILINE)


if __name__ == "__main__":
    PAGE.write_text(render())
