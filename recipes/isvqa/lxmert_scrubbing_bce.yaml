# accelerate launch recipes/finetune.py recipes/isvqa/lxmert_scrubbing_bce.yaml \
#     --train_file imdb_nuscenes_trainval.json --image_root NUSCENES --output_dir D
#
# Pretrained LXMERT with scrubbing (BCE) on ISVQA's nuScenes part.
# docs/recipes.md has the published figures, and what differs here.
model_name_or_path: unc-nlp/lxmert-base-uncased
extractor: detector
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

losses: [scrubbing]
scrubbing_form: bce
scrubbing_fill: zeros
scrubbing_weight: 0.1
