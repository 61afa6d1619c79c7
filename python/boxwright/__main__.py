import sys

from boxwright._cli.main import main

sys.exit(main())
