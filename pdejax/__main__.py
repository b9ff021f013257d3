import sys

from pdejax.cli import main

sys.exit(main())
