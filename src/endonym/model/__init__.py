"""Load models and tokenizers, render chats, score text, generate replies and run llama.cpp."""

import logging

# transformers imports torchao, which logs warnings about optional kernels that are not used here.
for _name in ("torchao", "torch.utils._pytree"):
    logging.getLogger(_name).setLevel(logging.ERROR)
