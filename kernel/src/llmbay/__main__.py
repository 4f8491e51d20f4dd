"""`python -m llmbay` runs the `llmbay` command, from whichever distribution provides it."""

import sys
from importlib import metadata

for command in metadata.entry_points(group="console_scripts", name="llmbay"):
    sys.exit(command.load()())
sys.exit("The llmbay command is not installed. Install llmbay-cli.")
