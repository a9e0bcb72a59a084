# accelerate launch recipes/finetune.py recipes/isvqa/lxmert_generated_2.yaml \
#     --train_file imdb_nuscenes_trainval.json --image_root NUSCENES --output_dir D
#
# Pretrained LXMERT with generated questions, step 2 of 2: fine-tuning.
# docs/recipes.md has the published figures, and what differs here.
model_name_or_path: runs/generated  # The folder of step 1.
train_word_embeddings: true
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
