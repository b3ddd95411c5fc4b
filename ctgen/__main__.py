import sys

from ctgen.cli import main

sys.exit(main())
