"""`python -m llmbay_cli` runs the command where its script is missing or not on PATH."""

from ._main import main

if __name__ == "__main__":
    main(prog_name="llmbay")
