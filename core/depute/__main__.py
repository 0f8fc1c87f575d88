"""Makes `python -m depute` the same as the `depute` command."""

import sys

from depute.cli.main import main

sys.exit(main())
