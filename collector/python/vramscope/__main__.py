"""`python -m vramscope`."""

import sys

from _vramscope_command import main

if __name__ == "__main__":
    sys.exit(main())
