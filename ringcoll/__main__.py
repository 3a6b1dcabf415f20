import sys

from ringcoll.cli import main

sys.exit(main())
