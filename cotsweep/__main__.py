import sys

from cotsweep.cli import main

sys.exit(main())
