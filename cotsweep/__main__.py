import sys

from cotsweep.cli import main

if __name__ == "__main__":
    sys.exit(main())
