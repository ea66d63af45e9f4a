"""`python -m mixsift`."""

import sys

from mixsift.cli import main

if __name__ == "__main__":
    sys.exit(main())
