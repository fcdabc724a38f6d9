import sys

from whichmode.cli import main

sys.exit(main())
