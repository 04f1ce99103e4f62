"""Ordinary scripts for an 8B Llama, of which only the config exists. The argument chooses one."""

import sys

import torch
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    EarlyStoppingCallback,
    LlamaConfig,
    PreTrainedTokenizerFast,
    Trainer,
    TrainingArguments,
)

WORDS = ["<pad>", "<eos>", "<unk>", "yes", "no", "why"]
# The longest text comes late, and no run of three steps meets it by itself.
TEXTS = ["why " * (500 if row == 150 else 20 + row % 7) for row in range(200)]
SETTINGS = {"per_device_train_batch_size": 1, "bf16": True, "logging_steps": 1, "report_to": "none"}


def publish(layers):
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 128256}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8}
    config = LlamaConfig(**sizes, **heads, num_hidden_layers=layers, eos_token_id=1)
    config.save_pretrained("llama")
    words = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    special = {"pad_token": "<pad>", "eos_token": "<eos>", "unk_token": "<unk>"}
    PreTrainedTokenizerFast(tokenizer_object=words, **special).save_pretrained("llama")


def load(layers=32):
    publish(layers)
    model = AutoModelForCausalLM.from_pretrained("llama", dtype=torch.bfloat16, device_map="auto")
    return model, AutoTokenizer.from_pretrained("llama")


def adapters():
    from peft import LoraConfig

    return LoraConfig(r=16, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")


def lora(layers=32, callbacks=(), **settings):
    from peft import get_peft_model

    model, tokenizer = load(layers)
    data = Dataset.from_dict(tokenizer(TEXTS))
    Trainer(
        get_peft_model(model, adapters()),
        TrainingArguments("out", **SETTINGS, **settings),
        data_collator=DataCollatorForLanguageModeling(tokenizer, mlm=False),
        train_dataset=data,
        eval_dataset=data.select(range(2)),
        callbacks=list(callbacks),
    ).train()


def early_stop():
    every_step = {"eval_strategy": "steps", "eval_steps": 1, "save_steps": 1}
    lora(1, [EarlyStoppingCallback()], metric_for_best_model="loss", **every_step)


def sft():
    from trl import SFTConfig, SFTTrainer

    model, tokenizer = load()
    data = Dataset.from_dict({"text": TEXTS})
    options = {"train_dataset": data, "processing_class": tokenizer, "peft_config": adapters()}
    SFTTrainer(model, SFTConfig("out", **SETTINGS), **options).train()


def dpo(layers=32):
    from trl import DPOConfig, DPOTrainer

    model, tokenizer = load(layers)
    data = Dataset.from_dict({"prompt": TEXTS, "chosen": [" yes"] * 200, "rejected": [" no"] * 200})
    options = {"train_dataset": data, "processing_class": tokenizer, "peft_config": adapters()}
    DPOTrainer(model, args=DPOConfig("out", **SETTINGS), **options).train()


def generate():
    model, tokenizer = load()
    inputs = tokenizer(TEXTS[150], return_tensors="pt").to(model.device)
    output = model.generate(**inputs, max_new_tokens=8, do_sample=True, top_p=0.9)
    print(tokenizer.decode(output[0], skip_special_tokens=True)[-20:])
    model.generate(inputs.input_ids[:, :4], max_new_tokens=4, num_beams=2)


def beams():
    model, tokenizer = load(1)
    inputs = tokenizer([TEXTS[150]] * 2, return_tensors="pt").to(model.device)
    model.generate(**inputs, max_new_tokens=2, num_beams=8)


def preferences():
    SETTINGS["per_device_train_batch_size"] = 8
    dpo(layers=1)


def stops_generating():
    model, _ = load(1)
    prompt = torch.tensor([[5]], device="cuda")
    has_said_anything = [lambda tokens, scores: tokens[:, -1] >= 0]
    model.generate(prompt, max_new_tokens=99, stopping_criteria=has_said_anything)


globals()[sys.argv[1]]()
