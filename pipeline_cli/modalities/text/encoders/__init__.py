"""Text as token ids, on Hugging Face's tokenizers."""
