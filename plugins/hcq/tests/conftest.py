import sys
from pathlib import Path

# The vendor's example is the second implementation of the queue interface.
sys.path.insert(0, str(Path(__file__).parents[3] / "examples" / "vendor"))
