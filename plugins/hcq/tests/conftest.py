import sys
from pathlib import Path

HERE = Path(__file__).parent
# The vendor's example is the second implementation of the queue interface.
sys.path[:0] = [str(HERE), str(HERE.parents[2] / "examples" / "vendor")]
