# accelerate launch recipes/finetune.py recipes/best.yaml --train_file T --output_dir D
#
# The default model with adapters, trained harder, for thousands of questions. See docs/results.md.
backbone: blip
lora_rank: 16
num_train_epochs: 4
learning_rate: 2e-4
