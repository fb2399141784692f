"""Loading a model, tokenising for it, scoring with it and writing with it."""

import logging

# transformers imports torchao, which then complains of optional kernels that nothing here uses.
for _name in ("torchao", "torch.utils._pytree"):
    logging.getLogger(_name).setLevel(logging.ERROR)
