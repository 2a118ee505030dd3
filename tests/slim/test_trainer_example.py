"""examples/trainer_resume.py, on a tiny model: a stopped and resumed run ends with the weights of an unbroken one."""

import json
import runpy
import sys

import pytest
import safetensors.torch
import tokenizers
import torch
import transformers
from harness import ROOT

from pipeline_cli.engine.loader.loader import Loader

TEMPLATE = "{% for it in messages %}<start>{{ it.role }}\n{{ it.content }}<end>\n{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}<start>assistant\n{% endif %}"


class Stopped(Exception):
    pass


@pytest.fixture
def tiny_model(project):
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    text = (ROOT / "sample_data/chats/garden.jsonl").read_text(encoding="utf-8")
    tokenizer.train_from_iterator([text], 1000, 1, False, ["<end>", "<start>"])
    tokenizer.save(str(project.write("tiny/tokenizer.json", "")))
    project.write("tiny/tokenizer_config.json", json.dumps({"chat_template": TEMPLATE, "eos_token": "<end>"}))
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    # Dropout makes the weights depend on the random state too.
    config = transformers.LlamaConfig(vocab_size=1000, attention_dropout=0.1, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained("tiny")


def fine_tune(monkeypatch, output, stop_after=None):
    """Runs the example, and gives the batches that its train loader made."""
    batches, iterate, step = [], Loader._steps, transformers.Trainer.training_step

    def recorded(loader, *args):
        for made in iterate(loader, *args):
            if loader._program.plan.split == "train":
                batches.append(made.element["input_ids"].tolist())
            yield made

    def stopping(trainer, model, *args):
        assert not model.config.use_cache
        if trainer.state.global_step == stop_after:
            raise Stopped
        return step(trainer, model, *args)

    with monkeypatch.context() as patch:
        patch.setattr(Loader, "_steps", recorded)
        patch.setattr(transformers.Trainer, "training_step", stopping)
        patch.setattr(sys, "argv", ["trainer_resume.py", "--model=tiny", "--steps=15", f"--output={output}"])
        runpy.run_path(ROOT / "examples/trainer_resume.py", run_name="__main__")
    return batches


def test_a_resumed_run_reads_no_batch_again_and_ends_with_the_same_weights(project, tiny_model, monkeypatch):
    unbroken = fine_tune(monkeypatch, "unbroken")
    # The checkpoints before these stops, of steps 3 and 12, are in different epochs.
    for step in (4, 13):
        with pytest.raises(Stopped):
            fine_tune(monkeypatch, "broken", stop_after=step)
    saved = json.loads((project.root / "broken/checkpoint-12/trainer_state.json").read_text())
    assert saved["epoch"] > 1 and saved["epoch"] % 1
    last = fine_tune(monkeypatch, "broken")
    assert 3 <= len(last) <= 6 and last == unbroken[-len(last) :]
    first, whole, resumed = (
        safetensors.torch.load_file(f"{it}/model.safetensors") for it in ("tiny", "unbroken", "broken")
    )
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    assert not torch.equal(first["lm_head.weight"], whole["lm_head.weight"])
