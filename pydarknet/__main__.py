"""`python -m pydarknet`."""

import sys

from pydarknet.cli import main

sys.exit(main())
