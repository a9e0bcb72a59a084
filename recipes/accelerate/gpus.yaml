# accelerate launch --config_file recipes/accelerate/gpus.yaml --num_processes 8 recipes/finetune.py ...
#
# One machine, one process a GPU.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
mixed_precision: "no"  # Left to --precision, which takes bf16 where the card has it.
