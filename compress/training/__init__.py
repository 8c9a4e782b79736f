"""One training loop, and what uses it: distillation, fine-tuning, the linker and the drafts."""
