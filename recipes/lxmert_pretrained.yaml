# accelerate launch recipes/finetune.py recipes/lxmert_pretrained.yaml --train_file T --output_dir D
#
# Full-size LXMERT from its public weights, for a GPU. Those weights have not been run with this
# package, and they expect other region features than the grid's: see docs/training.md.
model_name_or_path: unc-nlp/lxmert-base-uncased
num_train_epochs: 4
