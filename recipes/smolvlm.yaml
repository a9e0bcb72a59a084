# accelerate launch recipes/finetune.py recipes/smolvlm.yaml --train_file T --output_dir D
#
# SmolVLM-256M with low-rank adapters. See docs/methods.md.
backbone: vlm
num_train_epochs: 5
warmup_steps: 30
questions_per_set: 16
load_best_model_at_end: false  # A few hundred validation questions cannot rank close checkpoints.
