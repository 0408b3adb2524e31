"""The composite action's entry point. Its argument is the directory that holds the installed requirements."""

import sys
from pathlib import Path

# PYTHONPATH is not used, as the application under test would inherit it.
sys.path.insert(0, sys.argv[1])
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from evalharness.cli import main

sys.exit(main(["action"]))
