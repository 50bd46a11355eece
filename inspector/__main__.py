import sys

from specview.inspector.cli.main import main

sys.exit(main())
