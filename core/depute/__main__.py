import sys

from depute.cli.main import main

sys.exit(main())
