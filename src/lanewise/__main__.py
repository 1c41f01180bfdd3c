"""`python -m lanewise` is the `lanewise` command."""

import sys

from lanewise.cli.main import main

sys.exit(main())
