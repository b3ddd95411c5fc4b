"""`python -m ctgen`, which is what launchers such as `accelerate launch -m ctgen` run."""

import sys

from ctgen.cli import main

sys.exit(main())
