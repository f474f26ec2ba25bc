import sys

from proxyless_cli.cli import main

sys.exit(main())
