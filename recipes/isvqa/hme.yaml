# accelerate launch recipes/finetune.py recipes/isvqa/hme.yaml \
#     --train_file imdb_nuscenes_trainval.json --image_root NUSCENES --output_dir D
#
# HME on ISVQA's nuScenes part.
# docs/recipes.md has the published figures, and what differs here.
backbone: hme
extractor: grid
hidden_size: 512  # The memory's slots are half as wide.
train_word_embeddings: true
max_answers: 650
min_answer_count: 1

num_train_epochs: 30
per_device_train_batch_size: 32
learning_rate: 1e-3
warmup_steps: 0
weight_decay: 0
label_smoothing_factor: 0
weight_averaging: false
