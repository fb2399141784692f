"""Training: pretraining, fine-tuning (SFT) and FTPO, on one trainer.

`pretrain.py`, `sft.py` and `ftpo/run.py` each prepare their data and choose an objective, and
`engine/` does the rest. Shapes in this package use B for sequences in a micro-batch, T for tokens
in a sequence, N for the tokens of a micro-batch that have a loss, V for the vocabulary size, H for
attention heads, and D for the hidden size, or in attention for the size of one head.
"""
