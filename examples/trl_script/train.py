"""A plain TRL fine-tuning script. It knows nothing of ADE: it takes a seed, and saves a model where it is told to."""

import argparse

import torch
from datasets import load_dataset
from transformers import set_seed
from trl import SFTConfig, SFTTrainer

LEARNING_RATE = 1e-4
ROWS = 512
BATCH_SIZE = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", required=True, help="JSON Lines with `prompt` and `completion`")
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--out", required=True)
    args = parser.parse_args()

    set_seed(args.seed)
    data = load_dataset("json", data_files=args.data, split="train").shuffle(seed=args.seed)
    config = SFTConfig(
        output_dir=args.out,
        seed=args.seed,
        learning_rate=LEARNING_RATE,
        per_device_train_batch_size=BATCH_SIZE,
        num_train_epochs=1,
        use_cpu=not torch.cuda.is_available(),
        bf16=torch.cuda.is_available(),
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = SFTTrainer(args.model, config, train_dataset=data.take(min(ROWS, len(data))))
    trainer.train()
    trainer.save_model(args.out)


if __name__ == "__main__":
    main()
