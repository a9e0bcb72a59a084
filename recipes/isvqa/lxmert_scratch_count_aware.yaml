# accelerate launch recipes/finetune.py recipes/isvqa/lxmert_scratch_count_aware.yaml \
#     --train_file imdb_nuscenes_trainval.json --image_root NUSCENES --output_dir D
#
# LXMERT from scratch with count-aware features on ISVQA's nuScenes part.
# docs/recipes.md has the published figures, and what differs here.
text_encoder: none
extractor: detector
hidden_size: 768
language_layers: 9
region_layers: 5
cross_layers: 5
answer_dropout_prob: 0
max_answers: 650
min_answer_count: 1

num_train_epochs: 4
per_device_train_batch_size: 32
learning_rate: 2e-5
new_weights_lr_factor: 1
lr_scheduler_type: linear
weight_decay: 0
label_smoothing_factor: 0
weight_averaging: false

count_aware: true
count_aware_placement: before  # The report's; one encoding for each question.
count_hidden_size: 1024
