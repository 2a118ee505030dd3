"""Fine-tunes a chat model with the Trainer of transformers, from the last checkpoint if there is one.

python trainer_resume.py [--model NAME_OR_FOLDER] [--steps 6] [--output checkpoints]
"""

import argparse
from pathlib import Path

import transformers
from transformers.trainer_callback import ExportableState
from transformers.trainer_utils import get_last_checkpoint

import pipeline_cli


class LoaderPlace(transformers.TrainerCallback, ExportableState):
    """Keeps the loader's place in each checkpoint's trainer_state.json, and takes it from there on resuming.

    The place is that after the last batch given, however far the loader has read ahead. The Trainer takes only one
    update's batches at a time, so it has trained on all of those when it saves.
    """

    def __init__(self, loader):
        self.loader = loader

    def state(self):
        return self.loader.state_dict()

    def on_train_begin(self, args, state, control, **_):
        if state.global_step:
            self.loader.load_state_dict(state.stateful_callbacks[type(self).__name__])


class LoaderTrainer(transformers.Trainer):
    """Takes pipe's loaders as its data sets. They batch, shuffle and share out their records themselves."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.add_callback(LoaderPlace(self.train_dataset))

    def get_train_dataloader(self):
        return self.train_dataset

    def get_eval_dataloader(self, eval_dataset=None):
        return eval_dataset or self.eval_dataset

    def get_resumed_dataloader(self, dataloader, num_batches):
        # The loader is at its place already, so no batch is read only to be skipped.
        return dataloader


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--output", type=Path, default=Path("checkpoints"))
    options = parser.parse_args()

    tokenizer = Path(options.model).absolute() if Path(options.model).exists() else f"hf://{options.model}"
    spec = Path(__file__).with_name("chats.yaml")
    pipeline = pipeline_cli.load(spec, overrides=[f"transforms.chat.tokenizer={tokenizer}"])
    arguments = transformers.TrainingArguments(
        options.output,
        max_steps=options.steps,
        learning_rate=1e-4,
        gradient_accumulation_steps=2,
        # With a cache, or with an attention_mask, the conversations of one row would attend to each other.
        use_cache=False,
        logging_steps=1,
        save_steps=3,
        save_total_limit=2,
    )
    trainer = LoaderTrainer(
        transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype="float32"),
        arguments,
        train_dataset=pipeline.loader("train", framework="torch"),
        eval_dataset=pipeline.loader("validation", framework="torch"),
    )
    trainer.train(resume_from_checkpoint=get_last_checkpoint(options.output) if options.output.exists() else None)
    print("Validation loss:", trainer.evaluate()["eval_loss"])
    trainer.save_model()


if __name__ == "__main__":
    main()
