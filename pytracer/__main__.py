import sys

from pytracer.cli import main

sys.exit(main())
