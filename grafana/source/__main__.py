"""Write each dashboard into the folder named on the command line."""

import json
import sys
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana.source import agents, health

for dashboard in (agents.build(), health.build()):
    text = json.dumps(dashboard, cls=JSONEncoder, indent=2, sort_keys=True)
    Path(sys.argv[1], f"{dashboard.uid}.json").write_text(f"{text}\n")
