"""Continued pre-training on the questions of `isvqa generate`. `isvqa pretrain` does the same.

accelerate launch recipes/pretrain.py [RECIPE.yaml] --train_file generated.csv --output_dir D
"""

import sys

from isvqa_hf.cli import main

if __name__ == "__main__":
    sys.exit(main(["pretrain", *sys.argv[1:]]))
