"""`python -m cfbounds`."""

import sys

from cfbounds.cli import main

if __name__ == "__main__":
    sys.exit(main())
