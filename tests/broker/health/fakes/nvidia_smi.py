"""Answers queries from gpus.json. Like the real one, it refuses a whole query for one field that it does not know."""

import json
import os
import sys
from pathlib import Path

gpus = json.loads(Path(os.environ["TEST_SERVER"], "gpus.json").read_text())
query, _, fields = sys.argv[1].partition("=")
if query == "--query-compute-apps":
    print("".join(f"{gpu['uuid']}, {pid}\n" for gpu in gpus for pid in gpu["pids"]), end="")
    sys.exit()
for field in fields.split(","):
    if gpus[0].get(field) is None:
        print(f'Field "{field}" is not a valid field to query.\n')
        sys.exit(2)
for gpu in gpus:
    print(", ".join(str(gpu[field]) for field in fields.split(",")))
