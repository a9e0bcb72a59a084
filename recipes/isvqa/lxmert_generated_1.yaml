# accelerate launch recipes/pretrain.py recipes/isvqa/lxmert_generated_1.yaml \
#     --train_file generated.csv --output_dir runs/generated
#
# Pretrained LXMERT with generated questions, step 1 of 2: pre-training. First run
#   isvqa generate --data imdb_nuscenes_trainval.json --image_root NUSCENES --output generated.csv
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
