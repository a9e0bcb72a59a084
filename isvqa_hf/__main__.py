import sys

from isvqa_hf.cli import main

sys.exit(main())
