"""`python -m runtime_core`."""

import sys

from runtime_core._cli import main

sys.exit(main())
