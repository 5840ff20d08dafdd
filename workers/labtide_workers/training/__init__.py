"""Post-training of a small model as an adviser: LoRA on recorded replies, then GRPO. Needs the `train` extra."""
