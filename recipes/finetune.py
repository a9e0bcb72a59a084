"""The main job. `isvqa train` takes the same arguments.

accelerate launch recipes/finetune.py [RECIPE.yaml] --train_file T --output_dir D
"""

import sys

from isvqa_hf.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
