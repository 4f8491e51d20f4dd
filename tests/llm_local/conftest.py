"""The plain environment leaves this plugin out, or it would become the default model."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "plugins" / "llm_local" / "src"))
