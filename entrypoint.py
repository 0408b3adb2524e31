"""With no arguments, the GitHub Action. With arguments, the command line."""

import sys
from pathlib import Path

# `python -I` keeps the user's repository off the path, and this file's folder with it.
sys.path.insert(0, str(Path(__file__).resolve().parent))

from evalharness.cli import main

sys.exit(main(sys.argv[1:] or ["action"]))
