import sys

from forkwatch.cli.main import main

sys.exit(main())
