import json
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "retrieval.py"


def test_retrieval_cites_its_source_and_shows_no_made_up_quote(scripted_server, llmbay_home):
    route = f"openai: {{routes: {{house: {{base_url: '{scripted_server.url}'}}}}}}"
    (llmbay_home / "settings.yaml").write_text(f"model: house/m\n{route}\n")
    Path("animals.txt").write_text("Llamas hum.\n\nAlpacas give wool.\n")
    Path("peru.md").write_bytes(b"\xef\xbb\xbf# Andes\r\n\r\nThe capital of Peru\r\nis Lima.\r\n")
    for quote in ("Peru is Cuzco", "Peru is Lima"):
        claim = {"text": "It is Lima.", "passage": 1, "quote": quote}
        scripted_server.answers(json.dumps({"claims": [claim]}))
    command = [sys.executable, EXAMPLE, ".", "The capital of Peru?", "--embedder", "house/e"]
    shown = subprocess.check_output(command, text=True)
    assert shown == 'It is Lima. [1]\n\n[1] peru.md:3 "Peru is Lima"\n'
