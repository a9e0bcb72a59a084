# accelerate launch recipes/finetune.py recipes/visualbert.yaml --train_file T --output_dir D
#
# The small VisualBERT, for a laptop. Any flag of `isvqa train --help` can be a key here.
backbone: visualbert
