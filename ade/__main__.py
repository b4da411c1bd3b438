"""`python -m ade` is the `ade` command."""

import sys

from ade.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
