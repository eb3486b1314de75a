"""`python -I -S FOLDER PROGRAM [ARGUMENTS…]` runs one of the programs in this folder."""

import os
import sys

sys.path.append(os.path.dirname(sys.path.pop(0)))
sys.exit(__import__(f"inside.{sys.argv[1]}", fromlist=["main"]).main(sys.argv[2:]))
