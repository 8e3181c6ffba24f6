import sys

from meters._cli import main

sys.exit(main())
