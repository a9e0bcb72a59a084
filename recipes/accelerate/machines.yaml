# On each machine, with its own rank from 0:
# accelerate launch --config_file recipes/accelerate/machines.yaml \
#     --machine_rank 0 --main_process_ip FIRST_MACHINE recipes/finetune.py ...
#
# Two machines of eight GPUs. They must share --output_dir, and should share --region_store.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 2
num_processes: 16
main_process_port: 29500
rdzv_backend: static
same_network: true
mixed_precision: "no"  # Left to --precision, which takes bf16 where the cards have it.
